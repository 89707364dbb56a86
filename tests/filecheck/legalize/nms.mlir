// RUN: lowerdeck-opt %s -p legalize-nms | filecheck %s

// CHECK-LABEL: @main
// CHECK: nn.concat {{.*}} : tensor<1x500x5xf32>
// CHECK-NEXT: nn.less %least, %scores
// CHECK: nn.bind_size {{.*}} <symbol=candidates>
// CHECK: nn.sort %scores, {{.*}} <count=candidates, descending=True>
// CHECK-NEXT: nn.greedy_select {{.*}} <limit=min(100, candidates)>
// CHECK: nn.div
// CHECK-NEXT: nn.less %iou,
// CHECK-NEXT: nn.yield
// CHECK: nn.bind_size {{.*}} <symbol=found>
// CHECK: nn.scatter
// CHECK: %rows = nn.concat {{.*}} : tensor<{found}x3xi64>
func.func @main(%boxes: !nn.tensor<1x500x4xf32>, %scores: !nn.tensor<1x80x500xf32>, %iou: !nn.tensor<f32>, %least: !nn.tensor<f32>) -> !nn.tensor<{found}x3xi64> {
  %limit = nn.constant <i64 = [100]>
  %rows = nn.nms %boxes, %scores, %limit, %iou, %least <count=found> : tensor<{found}x3xi64>
  func.return %rows : !nn.tensor<{found}x3xi64>
}
