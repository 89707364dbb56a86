// RUN: lowerdeck-opt %s --split-input-file -p hoist-broadcasts | filecheck %s

// CHECK-LABEL: @pooled(
// CHECK: %[[LAST:.*]] = nn.constant <1x2xf32 = [5.0, 6.0]>
// CHECK-NEXT: %[[ONCE:.*]] = nn.matmul %pooled, %[[LAST]] : tensor<1x2xf32>
// CHECK-NEXT: %[[FIRST:.*]] = nn.constant <2x2xf32 = [1.0, 2.0, 3.0, 4.0]>
// CHECK-NEXT: %[[EACH:.*]] = nn.matmul %x, %[[FIRST]] : tensor<{n}x2xf32>
// CHECK-NEXT: nn.add %[[EACH]], %[[ONCE]]
func.func @pooled(%x: !nn.tensor<{n}x2xf32>, %pooled: !nn.tensor<1x1xf32>) -> !nn.tensor<{n}x2xf32> {
  %rows = nn.broadcast %pooled <shape=[n, 1]> : tensor<{n}x1xf32>
  %all = nn.concat %x, %rows <axis=1> : tensor<{n}x3xf32>
  %w = nn.constant <3x2xf32 = [1.0, 2.0, 3.0, 4.0, 5.0, 6.0]>
  %y = nn.matmul %all, %w : tensor<{n}x2xf32>
  func.return %y : !nn.tensor<{n}x2xf32>
}

// -----

// Three rows do not repay a second product.
// CHECK-LABEL: @few(
// CHECK: nn.matmul %all, %w
func.func @few(%x: !nn.tensor<3x2xf32>, %pooled: !nn.tensor<1x1xf32>) -> !nn.tensor<3x2xf32> {
  %rows = nn.broadcast %pooled <shape=[3, 1]> : tensor<3x1xf32>
  %all = nn.concat %x, %rows <axis=1> : tensor<3x3xf32>
  %w = nn.constant <3x2xf32 = [1.0, 2.0, 3.0, 4.0, 5.0, 6.0]>
  %y = nn.matmul %all, %w : tensor<3x2xf32>
  func.return %y : !nn.tensor<3x2xf32>
}
