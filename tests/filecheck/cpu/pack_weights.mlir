// RUN: lowerdeck-opt %s --split-input-file -p 'set-target{cpu=x86-64-v3 threads=1},tile,pack-weights' | filecheck %s

// Two panels of four columns.
// CHECK-LABEL: @packed(
// CHECK-NEXT: %[[PANELS:.*]] = nn.constant <{{.*}}xf32 = [0.0, 1.0, 2.0, 3.0, 10.0, 11.0, 12.0, 13.0, 4.0, 5.0, 6.0, 7.0, 14.0, 15.0, 16.0, 17.0]>
// CHECK: loop.tile <rows=3, lanes=4> {
// CHECK: loop.read %[[PANELS]][t1 * 8 + k0 * 4 + lane]
func.func @packed(%x: !nn.tensor<12x2xf32>) -> !nn.tensor<12x8xf32> {
  %w = nn.constant <2x8xf32 = [0.0, 1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0, 10.0, 11.0, 12.0, 13.0, 14.0, 15.0, 16.0, 17.0]>
  %y = loop.map (i0 < 12, i1 < 8) attributes {schedule = #cpu.tiles<lane_axis=i1, lanes=4, row_axes=[i0], rows=3, pack=True>} : tensor<12x8xf32> {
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

// The schedule decides.
// CHECK-LABEL: @as_stored(
// CHECK: loop.read %w[k0, i1]
func.func @as_stored(%x: !nn.tensor<12x2xf32>) -> !nn.tensor<12x8xf32> {
  %w = nn.constant <2x8xf32 = [0.0, 1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0, 10.0, 11.0, 12.0, 13.0, 14.0, 15.0, 16.0, 17.0]>
  %y = loop.map (i0 < 12, i1 < 8) attributes {schedule = #cpu.tiles<lane_axis=i1, lanes=4, row_axes=[i0], rows=3>} : tensor<12x8xf32> {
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

// Each word holds two terms of one column.
// CHECK-LABEL: @dot(
// CHECK-NEXT: nn.constant <{{.*}}xi16 = [1, 9, 2, 10, 3, 11, 4, 12, 5, 13, 6, 14, 7, 15, 8, 16]>
// CHECK: loop.contract (k0 < 1) <{{.*}}dot=[dtype("i16"), dtype("i16")]
func.func @dot(%x: !nn.tensor<12x2xi16>) -> !nn.tensor<12x8xi32> {
  %w = nn.constant <2x8xi16 = [1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16]>
  %y = loop.map (i0 < 12, i1 < 8) attributes {schedule = #cpu.tiles<lane_axis=i1, lanes=4, row_axes=[i0], rows=3, pack=True, dot=True>} : tensor<12x8xi32> {
  ^bb0(%out: !nn.tensor<12x8xi32>):
    %sum = loop.contract (k0 < 2) <rows=[i0], columns=[i1]> : i32 {
      %a = loop.read %x[i0, k0] : i16
      %b = loop.read %w[k0, i1] : i16
      loop.yield %a, %b
    }
    loop.write %out[i0, i1], %sum
  }
  func.return %y : !nn.tensor<12x8xi32>
}
