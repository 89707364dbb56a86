// RUN: not lowerdeck-opt %s -p check-core 2>&1 | filecheck %s --check-prefix NOTHING
// RUN: not lowerdeck-opt %s -p legalize-pools,check-core 2>&1 | filecheck %s --check-prefix POOLS
// RUN: not lowerdeck-opt %s -p legalize-pools,legalize-autopad,check-core 2>&1 | filecheck %s --check-prefix PADS
// RUN: lowerdeck-opt %s -p legalize | filecheck %s

// NOTHING: needs only core ops, but nn.pool is global
// NOTHING-NEXT: run legalize-pools before it
// POOLS: nn.conv has the pads 'valid'
// POOLS-NEXT: run legalize-autopad before it
// PADS: nn.conv computes in a narrow type
// PADS-NEXT: run legalize-narrow-types before it
// CHECK: nn.conv {{.*}} : tensor<1x1x2xf32>
func.func @main(%x: !nn.tensor<1x4x2xf16>, %w: !nn.tensor<1x2x2xf16>) -> !nn.tensor<1x1x2xf16> {
  %mean = nn.pool %x <kind="average"> : tensor<1x1x2xf16>
  %y = nn.conv %mean, %w <strides=[1], dilations=[1], pads="valid"> : tensor<1x1x2xf16>
  func.return %y : !nn.tensor<1x1x2xf16>
}
