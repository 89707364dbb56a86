// RUN: lowerdeck-opt %s --split-input-file -p 'set-target{cpu=x86-64-v3 threads=1},fold-biases' | filecheck %s

// CHECK-LABEL: @bias(
// CHECK: %[[START:.*]] = loop.read %c[i1]
// CHECK-NEXT: %sum = loop.contract %[[START]] (k0 < 2)
// CHECK-NOT: simd.add
// CHECK: loop.write %out[i0, i1], %sum
func.func @bias(%x: !nn.tensor<12x2xf32>) -> !nn.tensor<12x8xf32> {
  %w = nn.constant <2x8xf32 = [0.0, 1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0, 10.0, 11.0, 12.0, 13.0, 14.0, 15.0, 16.0, 17.0]>
  %c = nn.constant <8xf32 = [1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0, 8.0]>
  %y = loop.map (i0 < 12, i1 < 8) : tensor<12x8xf32> {
  ^bb0(%out: !nn.tensor<12x8xf32>):
    %sum = loop.contract (k0 < 2) <rows=[i0], columns=[i1]> : f32 {
      %a = loop.read %x[i0, k0] : f32
      %b = loop.read %w[k0, i1] : f32
      loop.yield %a, %b
    }
    %bias = loop.read %c[i1] : f32
    %r = simd.add %sum, %bias : f32
    loop.write %out[i0, i1], %r
  }
  func.return %y : !nn.tensor<12x8xf32>
}

// -----

// What is not a constant stays in the epilogue.
// CHECK-LABEL: @residual(
// CHECK: loop.contract (k0 < 2)
// CHECK: simd.add %sum
func.func @residual(%x: !nn.tensor<12x2xf32>) -> !nn.tensor<12x8xf32> {
  %w = nn.constant <2x8xf32 = [0.0, 1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0, 10.0, 11.0, 12.0, 13.0, 14.0, 15.0, 16.0, 17.0]>
  %y = loop.map (i0 < 12, i1 < 8) : tensor<12x8xf32> {
  ^bb0(%out: !nn.tensor<12x8xf32>):
    %sum = loop.contract (k0 < 2) <rows=[i0], columns=[i1]> : f32 {
      %a = loop.read %x[i0, k0] : f32
      %b = loop.read %w[k0, i1] : f32
      loop.yield %a, %b
    }
    %other = loop.read %x[i0, 0] : f32
    %r = simd.add %sum, %other : f32
    loop.write %out[i0, i1], %r
  }
  func.return %y : !nn.tensor<12x8xf32>
}
