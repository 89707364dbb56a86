// RUN: lowerdeck-opt %s --split-input-file -p separate-pools | filecheck %s

// CHECK-LABEL: @large(
// CHECK-NEXT: nn.pool %x <kind="max", window=[9, 1], strides=[1, 1], dilations=[1, 1], pads={{\[}}[4, 4], [0, 0]]>
// CHECK-NEXT: nn.pool %{{.*}} <kind="max", window=[1, 7], strides=[1, 1], dilations=[1, 2], pads={{\[}}[0, 0], [6, 6]]>
// CHECK-NEXT: func.return
func.func @large(%x: !nn.tensor<1x20x20x8xf32>) -> !nn.tensor<1x20x20x8xf32> {
  %y = nn.pool %x <kind="max", window=[9, 7], strides=[1, 1], dilations=[1, 2], pads=[[4, 4], [6, 6]]> : tensor<1x20x20x8xf32>
  func.return %y : !nn.tensor<1x20x20x8xf32>
}

// -----

// Windows that do not overlap read each element once already.
// CHECK-LABEL: @disjoint(
// CHECK-NEXT: window=[5, 5]
// CHECK-NEXT: func.return
func.func @disjoint(%x: !nn.tensor<1x20x20x8xf32>) -> !nn.tensor<1x4x4x8xf32> {
  %y = nn.pool %x <kind="sum", window=[5, 5], strides=[5, 5], dilations=[1, 1], pads=[[0, 0], [0, 0]]> : tensor<1x4x4x8xf32>
  func.return %y : !nn.tensor<1x4x4x8xf32>
}
