// RUN: lowerdeck-opt %s --split-input-file -p hoist-pools | filecheck %s

// CHECK-LABEL: @sum(
// CHECK: %[[SMALL:.*]] = nn.pool %x <kind="sum", {{.*}}> : tensor<1x4x2xf32>
// CHECK-NEXT: nn.conv %[[SMALL]], %w {{.*}} : tensor<1x4x2xf32>
func.func @sum(%x: !nn.tensor<1x8x2xf32>) -> !nn.tensor<1x4x2xf32> {
  %w = nn.constant <1x2x2xf32 = [1.0, 2.0, 3.0, 4.0]>
  %c = nn.conv %x, %w <strides=[1], dilations=[1], pads=[[0, 0]]> : tensor<1x8x2xf32>
  %y = nn.pool %c <kind="sum", window=[2], strides=[2], dilations=[1], pads=[[0, 0]]> : tensor<1x4x2xf32>
  func.return %y : !nn.tensor<1x4x2xf32>
}

// -----

// CHECK-LABEL: @maximum(
// CHECK: nn.pool %c
func.func @maximum(%x: !nn.tensor<1x8x2xf32>) -> !nn.tensor<1x4x2xf32> {
  %w = nn.constant <1x2x2xf32 = [1.0, 2.0, 3.0, 4.0]>
  %c = nn.conv %x, %w <strides=[1], dilations=[1], pads=[[0, 0]]> : tensor<1x8x2xf32>
  %y = nn.pool %c <kind="max", window=[2], strides=[2], dilations=[1], pads=[[0, 0]]> : tensor<1x4x2xf32>
  func.return %y : !nn.tensor<1x4x2xf32>
}
