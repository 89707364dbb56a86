// RUN: lowerdeck-opt %s --split-input-file -p legalize-pools | filecheck %s

// CHECK-LABEL: @global
// CHECK-NEXT: nn.reduce %x <kind="add", axes=[1, 2]>
// CHECK-NEXT: <f32 = [49.0]>
// CHECK-NEXT: %y = nn.div
func.func @global(%x: !nn.tensor<1x7x7x8xf32>) -> !nn.tensor<1x1x1x8xf32> {
  %y = nn.pool %x <kind="average"> : tensor<1x1x1x8xf32>
  func.return %y : !nn.tensor<1x1x1x8xf32>
}

// -----

// CHECK-LABEL: @padding_does_not_count
// CHECK-NEXT: nn.pool %x <kind="sum", window=[3], strides=[1], dilations=[1], pads={{\[\[}}1, 1]]>
// CHECK-NEXT: <1x4x1xf32 = [2.0, 3.0, 3.0, 2.0]>
// CHECK-NEXT: %y = nn.div
func.func @padding_does_not_count(%x: !nn.tensor<1x4x8xf32>) -> !nn.tensor<1x4x8xf32> {
  %y = nn.pool %x <kind="average", window=[3], strides=[1], dilations=[1], pads=[[1, 1]]> : tensor<1x4x8xf32>
  func.return %y : !nn.tensor<1x4x8xf32>
}

// -----

// CHECK-LABEL: @padding_counts_but_not_the_overhang
// CHECK-NEXT: nn.pool %x <kind="sum", window=[3], strides=[2], dilations=[1], pads={{\[\[}}1, 2]]>
// CHECK-NEXT: <1x4x1xf32 = [3.0, 3.0, 3.0, 2.0]>
// CHECK-NEXT: %y = nn.div
func.func @padding_counts_but_not_the_overhang(%x: !nn.tensor<1x6x8xf32>) -> !nn.tensor<1x4x8xf32> {
  %y = nn.pool %x <kind="average", window=[3], strides=[2], dilations=[1], pads=[[1, 1]], ceil_mode=True, count_include_pad=True> : tensor<1x4x8xf32>
  func.return %y : !nn.tensor<1x4x8xf32>
}

// -----

// CHECK-LABEL: @ceil_mode
// CHECK-NEXT: %y = nn.pool %x <kind="max", window=[2], strides=[2], dilations=[1], pads={{\[\[}}0, 1]]>
func.func @ceil_mode(%x: !nn.tensor<1x5x8xf32>) -> !nn.tensor<1x3x8xf32> {
  %y = nn.pool %x <kind="max", window=[2], strides=[2], dilations=[1], pads=[[0, 0]], ceil_mode=True> : tensor<1x3x8xf32>
  func.return %y : !nn.tensor<1x3x8xf32>
}

// -----

// CHECK-LABEL: @norm
// CHECK-NEXT: nn.mul %x, %x
// CHECK-NEXT: <kind="sum",
// CHECK-NEXT: %y = nn.sqrt
func.func @norm(%x: !nn.tensor<1x4x8xf32>) -> !nn.tensor<1x2x8xf32> {
  %y = nn.pool %x <kind="lp", window=[2], strides=[2], dilations=[1], pads=[[0, 0]]> : tensor<1x2x8xf32>
  func.return %y : !nn.tensor<1x2x8xf32>
}
