// RUN: lowerdeck-opt %s --split-input-file -p hoist-slices | filecheck %s

// CHECK-LABEL: @last_token(
// CHECK: %[[TOKEN:.*]] = nn.slice %x <starts=[0, 7, 0], steps=[1, 1, 1], shape=[n, 1, 4]>
// CHECK-NEXT: %[[ROWS:.*]] = nn.reshape %[[TOKEN]] <shape=[n, 4]>
// CHECK-NEXT: %[[NORMAL:.*]] = nn.normalize %[[ROWS]] <axes=[1], epsilon=0.5>
// CHECK-NEXT: %[[PRODUCT:.*]] = nn.matmul %[[NORMAL]], %w : tensor<{n}x4xf32>
// CHECK-NEXT: %[[SUM:.*]] = nn.add %[[PRODUCT]], %[[ROWS]]
// CHECK-NEXT: %[[Y:.*]] = nn.reshape %[[SUM]] <shape=[n, 1, 4]>
// CHECK-NEXT: func.return %[[Y]]
func.func @last_token(%x: !nn.tensor<{n}x8x4xf32>, %w: !nn.tensor<4x4xf32>) -> !nn.tensor<{n}x1x4xf32> {
  %normal = nn.normalize %x <axes=[2], epsilon=0.5> : tensor<{n}x8x4xf32>
  %product = nn.matmul %normal, %w : tensor<{n}x8x4xf32>
  %sum = nn.add %product, %x : tensor<{n}x8x4xf32>
  %y = nn.slice %sum <starts=[0, 7, 0], steps=[1, 1, 1], shape=[n, 1, 4]> : tensor<{n}x1x4xf32>
  func.return %y : !nn.tensor<{n}x1x4xf32>
}

// -----

// The softmax needs every row, so the gather stops after it.
// CHECK-LABEL: @across_rows(
// CHECK: %[[ROWS:.*]] = nn.gather %soft, %ids <axis=0> : tensor<2x4xf32>
// CHECK-NEXT: nn.matmul %[[ROWS]], %w : tensor<2x4xf32>
func.func @across_rows(%x: !nn.tensor<8x4xf32>, %w: !nn.tensor<4x4xf32>, %ids: !nn.tensor<2xi64>) -> !nn.tensor<2x4xf32> {
  %soft = nn.softmax %x <axis=0> : tensor<8x4xf32>
  %product = nn.matmul %soft, %w : tensor<8x4xf32>
  %y = nn.gather %product, %ids <axis=0> : tensor<2x4xf32>
  func.return %y : !nn.tensor<2x4xf32>
}

// -----

// CHECK-LABEL: @also_returned(
// CHECK-NEXT: %product = nn.matmul %x, %w : tensor<8x4xf32>
// CHECK-NEXT: nn.slice %product
func.func @also_returned(%x: !nn.tensor<8x4xf32>, %w: !nn.tensor<4x4xf32>) -> (!nn.tensor<1x4xf32>, !nn.tensor<8x4xf32>) {
  %product = nn.matmul %x, %w : tensor<8x4xf32>
  %y = nn.slice %product <starts=[0, 0], steps=[1, 1], shape=[1, 4]> : tensor<1x4xf32>
  func.return %y, %product : !nn.tensor<1x4xf32>, !nn.tensor<8x4xf32>
}

// -----

// The second product is too small a part of the work.
// CHECK-LABEL: @small_share(
// CHECK: nn.slice %product
func.func @small_share(%x: !nn.tensor<8x500xf32>, %v: !nn.tensor<500x4xf32>, %w: !nn.tensor<4x4xf32>) -> !nn.tensor<1x4xf32> {
  %first = nn.matmul %x, %v : tensor<8x4xf32>
  %soft = nn.softmax %first <axis=0> : tensor<8x4xf32>
  %product = nn.matmul %soft, %w : tensor<8x4xf32>
  %y = nn.slice %product <starts=[0, 0], steps=[1, 1], shape=[1, 4]> : tensor<1x4xf32>
  func.return %y : !nn.tensor<1x4xf32>
}

// -----

// A graph may have many more edges than nodes.
// CHECK-LABEL: @edges(
// CHECK: nn.gather %product
func.func @edges(%x: !nn.tensor<3000x4xf32>, %w: !nn.tensor<4x4xf32>, %ids: !nn.tensor<{n}xi64>) -> !nn.tensor<{n}x4xf32> {
  %product = nn.matmul %x, %w : tensor<3000x4xf32>
  %y = nn.gather %product, %ids <axis=0> : tensor<{n}x4xf32>
  func.return %y : !nn.tensor<{n}x4xf32>
}
