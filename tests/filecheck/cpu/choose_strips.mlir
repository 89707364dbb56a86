// RUN: lowerdeck-opt %s --split-input-file -p 'set-target{cpu=x86-64-v4 threads=2},choose-schedules' | filecheck %s
// RUN: lowerdeck-opt %s --split-input-file -p 'set-target{cpu=x86-64-v3 threads=2},choose-schedules' | filecheck %s --check-prefix SHORT

// A vector that is shorter than a cache line gets no strips.
// SHORT: @dilated(
// SHORT-NOT: strip=
// SHORT: @dense(

// The window spans nine lines of 12 kB, so each thread takes a strip.
// CHECK-LABEL: @dilated(
// CHECK: #cpu.tiles<lane_axis=i2, lanes=16, row_axes=[i1], rows=8, strip=7
func.func @dilated(%x: !nn.tensor<22x24x128xf32>, %w: !nn.tensor<3x3x128xf32>) -> !nn.tensor<14x16x128xf32> {
  %y = loop.map (i0 < 14, i1 < 16, i2 < 128) : tensor<14x16x128xf32> {
  ^bb0(%out: !nn.tensor<14x16x128xf32>):
    %sum = loop.contract (k0 < 3, k1 < 3) <batch=[i2], rows=[i0, i1]> : f32 {
      %a = loop.read %x[i0 + k0 * 4, i1 + k1 * 4, i2] : f32
      %b = loop.read %w[k0, k1, i2] : f32
      loop.yield %a, %b
    }
    loop.write %out[i0, i1, i2], %sum
  }
  func.return %y : !nn.tensor<14x16x128xf32>
}

// -----

// Three lines of 9 kB stay in the cache.
// CHECK-LABEL: @dense(
// CHECK-NOT: strip=
// CHECK: func.return
func.func @dense(%x: !nn.tensor<16x18x128xf32>, %w: !nn.tensor<3x3x128xf32>) -> !nn.tensor<14x16x128xf32> {
  %y = loop.map (i0 < 14, i1 < 16, i2 < 128) : tensor<14x16x128xf32> {
  ^bb0(%out: !nn.tensor<14x16x128xf32>):
    %sum = loop.contract (k0 < 3, k1 < 3) <batch=[i2], rows=[i0, i1]> : f32 {
      %a = loop.read %x[i0 + k0, i1 + k1, i2] : f32
      %b = loop.read %w[k0, k1, i2] : f32
      loop.yield %a, %b
    }
    loop.write %out[i0, i1, i2], %sum
  }
  func.return %y : !nn.tensor<14x16x128xf32>
}
