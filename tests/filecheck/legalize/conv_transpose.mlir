// RUN: lowerdeck-opt %s --split-input-file -p legalize-conv-transpose | filecheck %s

// CHECK-LABEL: @window_equals_stride
// CHECK: nn.conv %x, {{.*}} pads={{\[\[}}0, 0], [0, 0]]> : tensor<1x5x5x12xf32>
// CHECK-NEXT: nn.reshape
// CHECK-NEXT: nn.transpose {{.*}} : tensor<1x5x2x5x2x1x3xf32>
// CHECK-NOT: nn.conv
func.func @window_equals_stride(%x: !nn.tensor<1x5x5x8xf32>, %w: !nn.tensor<2x2x8x3xf32>) -> !nn.tensor<1x10x10x3xf32> {
  %y = nn.conv_transpose %x, %w <strides=[2, 2], dilations=[1, 1], pads=[[0, 0], [0, 0]]> : tensor<1x10x10x3xf32>
  func.return %y : !nn.tensor<1x10x10x3xf32>
}

// -----

// CHECK-LABEL: @two_phases
// CHECK-NEXT: <2x1x1xf32 = [4.0, 2.0]>
// CHECK-NEXT: nn.conv %x, {{.*}} pads={{\[\[}}1, 0]]> : tensor<1x{n}x1xf32>
// CHECK: <2x1x1xf32 = [3.0, 1.0]>
// CHECK-NEXT: nn.conv %x, {{.*}} pads={{\[\[}}0, 1]]> : tensor<1x{n}x1xf32>
// CHECK: nn.concat {{.*}} : tensor<1x{n}x2x1xf32>
// CHECK-NEXT: %y = nn.reshape
func.func @two_phases(%x: !nn.tensor<1x{n}x1xf32>) -> !nn.tensor<1x{2 * n}x1xf32> {
  %w = nn.constant <4x1x1xf32 = [1.0, 2.0, 3.0, 4.0]>
  %y = nn.conv_transpose %x, %w <strides=[2], dilations=[1], pads=[[1, 1]]> : tensor<1x{2 * n}x1xf32>
  func.return %y : !nn.tensor<1x{2 * n}x1xf32>
}
