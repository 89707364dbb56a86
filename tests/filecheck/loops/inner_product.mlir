// RUN: lowerdeck-opt %s -p 'choose-conv-strategies{force=winograd_dot},lower-to-loops' | filecheck %s

// One map scales the rows. In the other, a step takes three of the four terms, and the last is added afterwards.
// CHECK: loop.map (i0 < 5)
// CHECK: loop.map (i0 < 5, i1 < 2) <strategy="winograd_dot">
// CHECK: loop.contract (k0 < 1) <rows=[i0], columns=[i1], form="paired">
// CHECK-COUNT-6: loop.read
// CHECK-NEXT: loop.yield
// CHECK: loop.read {{.*}}[i0, 3]
// CHECK: simd.fma
// A result must not take up the rounding of activations that it ignores.
// CHECK: loop.map (i0 < 5, i1 < 2) <strategy="matmul">
func.func @main(%x: !nn.tensor<5x4xf32>) -> (!nn.tensor<5x2xf32>, !nn.tensor<5x2xf32>) {
  %dense = nn.constant <4x2xf32 = [1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0, 8.0]>
  %sparse = nn.constant <4x2xf32 = [1.0, 0.0, 3.0, 0.0, 0.0, 6.0, 0.0, 8.0]>
  %a = nn.matmul %x, %dense : tensor<5x2xf32>
  %b = nn.matmul %x, %sparse : tensor<5x2xf32>
  func.return %a, %b : !nn.tensor<5x2xf32>, !nn.tensor<5x2xf32>
}
