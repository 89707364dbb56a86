// RUN: lowerdeck-opt %s --split-input-file -p merge-siblings | filecheck %s

// K has no bias, so it gets the one that changes nothing.
// CHECK-LABEL: @projections(
// CHECK-NEXT: <1x3xf32 = [1.0, 2.0, 3.0]>
// CHECK-NEXT: nn.matmul %x
// CHECK-NEXT: <3xf32 = [5.0, 6.0, -0.0]>
// CHECK-NEXT: nn.add
// CHECK-NEXT: <starts=[0, 0], steps=[1, 1], shape=[n, 2]>
// CHECK-NEXT: <starts=[0, 2], steps=[1, 1], shape=[n, 1]>
// CHECK-NEXT: func.return
func.func @projections(%x: !nn.tensor<{n}x1xf32>) -> (!nn.tensor<{n}x2xf32>, !nn.tensor<{n}x1xf32>) {
  %wq = nn.constant <1x2xf32 = [1.0, 2.0]>
  %wk = nn.constant <1x1xf32 = [3.0]>
  %bq = nn.constant <2xf32 = [5.0, 6.0]>
  %a = nn.matmul %x, %wq : tensor<{n}x2xf32>
  %q = nn.add %a, %bq : tensor<{n}x2xf32>
  %k = nn.matmul %x, %wk : tensor<{n}x1xf32>
  func.return %q, %k : !nn.tensor<{n}x2xf32>, !nn.tensor<{n}x1xf32>
}

// -----

// CHECK-LABEL: @with_their_activations(
// CHECK-NEXT: <1x1x2xf32 = [2.0, 3.0]>
// CHECK-NEXT: nn.conv
// CHECK-NEXT: nn.sigmoid
// CHECK-NEXT: nn.mul
// CHECK-NEXT: nn.slice
// CHECK-NEXT: nn.slice
// CHECK-NEXT: func.return
func.func @with_their_activations(%x: !nn.tensor<1x4x1xf32>) -> (!nn.tensor<1x4x1xf32>, !nn.tensor<1x4x1xf32>) {
  %v = nn.constant <1x1x1xf32 = [2.0]>
  %w = nn.constant <1x1x1xf32 = [3.0]>
  %a = nn.conv %x, %v <strides=[1], dilations=[1], pads=[[0, 0]]> : tensor<1x4x1xf32>
  %s = nn.sigmoid %a : tensor<1x4x1xf32>
  %y = nn.mul %a, %s : tensor<1x4x1xf32>
  %b = nn.conv %x, %w <strides=[1], dilations=[1], pads=[[0, 0]]> : tensor<1x4x1xf32>
  %t = nn.sigmoid %b : tensor<1x4x1xf32>
  %z = nn.mul %b, %t : tensor<1x4x1xf32>
  func.return %y, %z : !nn.tensor<1x4x1xf32>, !nn.tensor<1x4x1xf32>
}

// -----

// Merged, neither activation would be an epilogue any more.
// CHECK-LABEL: @other_activations(
// CHECK: nn.matmul %x, %v
// CHECK: nn.matmul %x, %w
func.func @other_activations(%x: !nn.tensor<4x1xf32>) -> (!nn.tensor<4x1xf32>, !nn.tensor<4x1xf32>) {
  %v = nn.constant <1x1xf32 = [2.0]>
  %w = nn.constant <1x1xf32 = [3.0]>
  %a = nn.matmul %x, %v : tensor<4x1xf32>
  %y = nn.sigmoid %a : tensor<4x1xf32>
  %b = nn.matmul %x, %w : tensor<4x1xf32>
  %z = nn.tanh %b : tensor<4x1xf32>
  func.return %y, %z : !nn.tensor<4x1xf32>, !nn.tensor<4x1xf32>
}
