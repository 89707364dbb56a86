// RUN: lowerdeck-opt %s --split-input-file -p 'set-target{cpu=x86-64-v3 threads=1},tile,vectorize' | filecheck %s

// CHECK-LABEL: @product(
// CHECK-NOT: loop.tile
// CHECK: loop.for {{.*}} (k0 < 2) : <3x4xf32>
// CHECK: simd.load %x[{{.*}}] : <3x1xf32>
// CHECK-NEXT: simd.load %w[{{.*}}] : <1x4xf32>
// CHECK-NEXT: simd.fma {{.*}} : <3x4xf32>
// CHECK: simd.store {{.*}} <tile=[3, 4]>
func.func @product(%x: !nn.tensor<12x2xf32>) -> !nn.tensor<12x8xf32> {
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

// A rolled epilogue takes the sums from memory, row by row.
// CHECK-LABEL: @rolled(
// CHECK: loop.local
// CHECK: loop.for (r0 < 3)
// CHECK: simd.neg {{.*}} : <1x4xf32>
func.func @rolled(%x: !nn.tensor<12x2xf32>) -> !nn.tensor<12x8xf32> {
  %w = nn.constant <2x8xf32 = [0.0, 1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0, 10.0, 11.0, 12.0, 13.0, 14.0, 15.0, 16.0, 17.0]>
  %y = loop.map (i0 < 12, i1 < 8) attributes {schedule = #cpu.tiles<lane_axis=i1, lanes=4, row_axes=[i0], rows=3, roll_epilogue=True>} : tensor<12x8xf32> {
  ^bb0(%out: !nn.tensor<12x8xf32>):
    %sum = loop.contract (k0 < 2) <rows=[i0], columns=[i1]> : f32 {
      %a = loop.read %x[i0, k0] : f32
      %b = loop.read %w[k0, i1] : f32
      loop.yield %a, %b
    }
    %r = simd.neg %sum : f32
    loop.write %out[i0, i1], %r
  }
  func.return %y : !nn.tensor<12x8xf32>
}

// -----

// The terms of a sum can fill the vector in place of the map's points.
// CHECK-LABEL: @along_the_sum(
// CHECK: simd.fma {{.*}} : <1x2xf32>
// CHECK: simd.fold {{.*}} : f32
func.func @along_the_sum(%x: !nn.tensor<12x2xf32>) -> !nn.tensor<12x8xf32> {
  %w = nn.constant <2x8xf32 = [0.0, 1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0, 10.0, 11.0, 12.0, 13.0, 14.0, 15.0, 16.0, 17.0]>
  %y = loop.map (i0 < 12, i1 < 8) attributes {schedule = #cpu.tiles<loop_lanes=[[k0, 2]]>} : tensor<12x8xf32> {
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
