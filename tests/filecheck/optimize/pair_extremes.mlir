// RUN: lowerdeck-opt %s --split-input-file -p pair-extremes | filecheck %s

// CHECK-LABEL: @both(
// CHECK: nn.reshape %x <shape=[32, 1, 8192]>
// CHECK: nn.reduce {{.*}} <kind="max", axes=[2]> : tensor<32x2x1xf32>
// CHECK-NEXT: nn.reduce {{.*}} <kind="max", axes=[0]> : tensor<1x2x1xf32>
// CHECK-NOT: nn.reduce
// CHECK: func.return
func.func @both(%x: !nn.tensor<512x512xf32>) -> (!nn.tensor<1x1xf32>, !nn.tensor<1x1xf32>) {
  %low = nn.reduce %x <kind="min", axes=[0, 1]> : tensor<1x1xf32>
  %high = nn.reduce %x <kind="max", axes=[0, 1]> : tensor<1x1xf32>
  func.return %low, %high : !nn.tensor<1x1xf32>, !nn.tensor<1x1xf32>
}

// -----

// CHECK-LABEL: @one_is_by_row(
// CHECK-NEXT: nn.reduce %x <kind="min", axes=[1]>
// CHECK-NEXT: nn.reduce %x <kind="max", axes=[0, 1]>
func.func @one_is_by_row(%x: !nn.tensor<512x512xf32>) -> (!nn.tensor<512x1xf32>, !nn.tensor<1x1xf32>) {
  %low = nn.reduce %x <kind="min", axes=[1]> : tensor<512x1xf32>
  %high = nn.reduce %x <kind="max", axes=[0, 1]> : tensor<1x1xf32>
  func.return %low, %high : !nn.tensor<512x1xf32>, !nn.tensor<1x1xf32>
}
