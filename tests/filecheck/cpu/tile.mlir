// RUN: lowerdeck-opt %s --split-input-file -p 'set-target{cpu=x86-64-v3 threads=1},tile' | filecheck %s

// CHECK-LABEL: @whole(
// CHECK-NEXT: loop.map (t0 < 4, t1 < 2) attributes {schedule = #cpu.tasks<tasks=2>
// CHECK: loop.tile <rows=3, lanes=4> {
// CHECK-NEXT: loop.define <symbol=i0, extent=12, value=t0 * 3 + row>
// CHECK-NEXT: loop.define <symbol=i1, extent=8, value=t1 * 4 + lane>
// CHECK-NEXT: loop.read %x[i0, i1] : f32
func.func @whole(%x: !nn.tensor<12x8xf32>) -> !nn.tensor<12x8xf32> {
  %y = loop.map (i0 < 12, i1 < 8) attributes {schedule = #cpu.tiles<lane_axis=i1, lanes=4, row_axes=[i0], rows=3, tasks=2>} : tensor<12x8xf32> {
  ^bb0(%out: !nn.tensor<12x8xf32>):
    %v = loop.read %x[i0, i1] : f32
    %r = simd.neg %v : f32
    loop.write %out[i0, i1], %r
  }
  func.return %y : !nn.tensor<12x8xf32>
}

// -----

// The last tile moves back to end with its axis.
// CHECK-LABEL: @shifted(
// CHECK: loop.define <symbol=i0, extent=10, value={{.*}}min(6, t0 * 4)
// CHECK-NOT: loop.tile
func.func @shifted(%x: !nn.tensor<10xf32>) -> !nn.tensor<10xf32> {
  %y = loop.map (i0 < 10) attributes {schedule = #cpu.tiles<lane_axis=i0, lanes=4>} : tensor<10xf32> {
  ^bb0(%out: !nn.tensor<10xf32>):
    %v = loop.read %x[i0] : f32
    %r = simd.neg %v : f32
    loop.write %out[i0], %r
  }
  func.return %y : !nn.tensor<10xf32>
}

// -----

// Or it is a second tile, with fewer lanes.
// CHECK-LABEL: @masked(
// CHECK: loop.tile <lanes=4> {
// CHECK: loop.tile <lanes=4, count=2> {
func.func @masked(%x: !nn.tensor<10xf32>) -> !nn.tensor<10xf32> {
  %y = loop.map (i0 < 10) attributes {schedule = #cpu.tiles<lane_axis=i0, lanes=4, mask_lanes=True>} : tensor<10xf32> {
  ^bb0(%out: !nn.tensor<10xf32>):
    %v = loop.read %x[i0] : f32
    %r = simd.neg %v : f32
    loop.write %out[i0], %r
  }
  func.return %y : !nn.tensor<10xf32>
}

// -----

// With a block of rows, the loop over the lanes comes outside the one over those rows.
// CHECK-LABEL: @blocked(
// CHECK: loop.map (t0 < 2, t1 < 2, t2 < 2)
// CHECK: loop.define <symbol=i1, extent=8, value=t1 * 4 + lane>
// CHECK: loop.contract (k0 < 2) <{{.*}}unroll=[2]
func.func @blocked(%x: !nn.tensor<12x2xf32>) -> !nn.tensor<12x8xf32> {
  %w = nn.constant <2x8xf32 = [0.0, 1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0, 10.0, 11.0, 12.0, 13.0, 14.0, 15.0, 16.0, 17.0]>
  %y = loop.map (i0 < 12, i1 < 8) attributes {schedule = #cpu.tiles<lane_axis=i1, lanes=4, row_axes=[i0], rows=3, row_block=6, unroll=[[k0, 2]]>} : tensor<12x8xf32> {
  ^bb0(%out: !nn.tensor<12x8xf32>):
    %sum = loop.contract (k0 < 2) <rows=[i0], columns=[i1]> : f32 {
      %a = loop.read %x[i0, k0] : f32
      %b = loop.read %w[k0, i1] : f32
      loop.yield %a, %b
    }
    loop.write %out[i0, i1], %sum
  }
  func.return %y : !nn.tensor<12x8xf32>
}

// -----

// Five lines make two strips of three, in which the loop over the lanes comes first. The sixth line is skipped.
// CHECK-LABEL: @strips(
// CHECK: loop.map (t0 < 2, t1 < 4, t2 < 3, t3 < 2)
// CHECK: loop.when <low=t0 * 3 + t2, high=5>
// CHECK: loop.define <symbol=i0, extent=5, value=t0 * 3 + t2>
// CHECK: loop.define <symbol=i1, extent=6, value=t3 * 3 + row>
// CHECK: loop.define <symbol=i2, extent=16, value=t1 * 4 + lane>
func.func @strips(%x: !nn.tensor<5x6x16xf32>) -> !nn.tensor<5x6x16xf32> {
  %y = loop.map (i0 < 5, i1 < 6, i2 < 16) attributes {schedule = #cpu.tiles<lane_axis=i2, lanes=4, row_axes=[i1], rows=3, strip=4>} : tensor<5x6x16xf32> {
  ^bb0(%out: !nn.tensor<5x6x16xf32>):
    %a = loop.read %x[i0, i1, i2] : f32
    loop.write %out[i0, i1, i2], %a
  }
  func.return %y : !nn.tensor<5x6x16xf32>
}
