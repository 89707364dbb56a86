// RUN: lowerdeck-opt %s --split-input-file -p legalize-autopad | filecheck %s

// The odd position goes last for same_upper and first for same_lower. No mode keeps ceil_mode.
func.func @pools(%x: !nn.tensor<1x8x7x4xf32>) -> (!nn.tensor<1x4x4x4xf32>, !nn.tensor<1x4x4x4xf32>, !nn.tensor<1x3x3x4xf32>) {
  // CHECK: %upper = nn.pool {{.*}} pads={{\[\[}}0, 1], [1, 1]]> : tensor<1x4x4x4xf32>
  %upper = nn.pool %x <kind="max", window=[3, 3], strides=[2, 2], dilations=[1, 1], pads="same_upper"> : tensor<1x4x4x4xf32>
  // CHECK: %lower = nn.pool {{.*}} pads={{\[\[}}1, 0], [1, 1]]> : tensor<1x4x4x4xf32>
  %lower = nn.pool %x <kind="average", window=[3, 3], strides=[2, 2], dilations=[1, 1], pads="same_lower"> : tensor<1x4x4x4xf32>
  // CHECK: %valid = nn.pool {{.*}} pads={{\[\[}}0, 0], [0, 0]]> : tensor<1x3x3x4xf32>
  %valid = nn.pool %x <kind="max", window=[3, 3], strides=[2, 2], dilations=[1, 1], ceil_mode=True> : tensor<1x3x3x4xf32>
  func.return %upper, %lower, %valid : !nn.tensor<1x4x4x4xf32>, !nn.tensor<1x4x4x4xf32>, !nn.tensor<1x3x3x4xf32>
}

// -----

// A dilated window counts with its span, and a transposed convolution has the pads of its opposite.
func.func @filters(%x: !nn.tensor<1x8x4xf32>, %w: !nn.tensor<3x4x4xf32>) -> (!nn.tensor<1x8x4xf32>, !nn.tensor<1x16x4xf32>) {
  // CHECK: nn.conv %x, %w <strides=[1], dilations=[2], pads={{\[\[}}2, 2]]>
  %y = nn.conv %x, %w <strides=[1], dilations=[2], pads="same_upper"> : tensor<1x8x4xf32>
  // CHECK: nn.conv_transpose %x, %w <strides=[2], dilations=[1], pads={{\[\[}}0, 1]]>
  %z = nn.conv_transpose %x, %w <strides=[2], dilations=[1], pads="same_upper"> : tensor<1x16x4xf32>
  func.return %y, %z : !nn.tensor<1x8x4xf32>, !nn.tensor<1x16x4xf32>
}

// -----

// With an open size the pads are expressions in it.
// CHECK-LABEL: @open
// CHECK-NEXT: pads={{\[\[}}(-w + 1) // 2 + (w + 1) // 2, (w + 1) // 2 - (-w + 1) // 2 - w + 1]]>
func.func @open(%x: !nn.tensor<1x{w}x4xf32>) -> !nn.tensor<1x{(w + 1) // 2}x4xf32> {
  %y = nn.pool %x <kind="max", window=[3], strides=[2], dilations=[1], pads="same_upper"> : tensor<1x{(w + 1) // 2}x4xf32>
  func.return %y : !nn.tensor<1x{(w + 1) // 2}x4xf32>
}
