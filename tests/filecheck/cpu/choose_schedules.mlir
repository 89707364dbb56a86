// RUN: lowerdeck-opt %s --split-input-file -p 'set-target{cpu=x86-64-v3 threads=2},choose-schedules' | filecheck %s

// A contraction's columns fill the vectors, and its weights are packed.
// CHECK-LABEL: @product(
// CHECK: schedule = #cpu.tiles<lane_axis=i1, lanes=8, row_axes=[i0], rows={{[0-9]+}}, pack=True
func.func @product(%x: !nn.tensor<12x2xf32>) -> !nn.tensor<12x8xf32> {
  %w = nn.constant <2x8xf32 = [0.0, 1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0, 10.0, 11.0, 12.0, 13.0, 14.0, 15.0, 16.0, 17.0]>
  %y = loop.map (i0 < 12, i1 < 8) : tensor<12x8xf32> {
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

// Enough work is shared among the threads.
// CHECK-LABEL: @large(
// CHECK: schedule = #cpu.tiles<lane_axis=i0, {{.*}}tasks={{[0-9]+}}
func.func @large(%x: !nn.tensor<1000000xf32>) -> !nn.tensor<1000000xf32> {
  %y = loop.map (i0 < 1000000) : tensor<1000000xf32> {
  ^bb0(%out: !nn.tensor<1000000xf32>):
    %v = loop.read %x[i0] : f32
    %r = simd.neg %v : f32
    loop.write %out[i0], %r
  }
  func.return %y : !nn.tensor<1000000xf32>
}

// -----

// At an open size, the run decides how many tasks there are.
// CHECK-LABEL: @open(
// CHECK: schedule = #cpu.tiles<{{.*}}tasks=min({{.*}}n
func.func @open(%x: !nn.tensor<{n}xf32>) -> !nn.tensor<{n}xf32> {
  %y = loop.map (i0 < n) : tensor<{n}xf32> {
  ^bb0(%out: !nn.tensor<{n}xf32>):
    %v = loop.read %x[i0] : f32
    %r = simd.neg %v : f32
    loop.write %out[i0], %r
  }
  func.return %y : !nn.tensor<{n}xf32>
}

// -----

// A schedule that is there is kept, however poor.
// CHECK-LABEL: @kept(
// CHECK: schedule = #cpu.tiles<lane_axis=i0, lanes=3>
func.func @kept(%x: !nn.tensor<12x2xf32>) -> !nn.tensor<12x8xf32> {
  %w = nn.constant <2x8xf32 = [0.0, 1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0, 10.0, 11.0, 12.0, 13.0, 14.0, 15.0, 16.0, 17.0]>
  %y = loop.map (i0 < 12, i1 < 8) attributes {schedule = #cpu.tiles<lane_axis=i0, lanes=3>} : tensor<12x8xf32> {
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

// All the rows would fit one block, but each of the two threads gets its own.
// CHECK-LABEL: @own_rows(
// CHECK: #cpu.tiles<{{.*}}row_block=100,
func.func @own_rows(%x: !nn.tensor<200x64xf32>, %w: !nn.tensor<64x2048xf32>) -> !nn.tensor<200x2048xf32> {
  %y = loop.map (i0 < 200, i1 < 2048) : tensor<200x2048xf32> {
  ^bb0(%out: !nn.tensor<200x2048xf32>):
    %sum = loop.contract (k0 < 64) <rows=[i0], columns=[i1]> : f32 {
      %a = loop.read %x[i0 * 64 + k0] : f32
      %b = loop.read %w[k0 * 2048 + i1] : f32
      loop.yield %a, %b
    }
    loop.write %out[i0 * 2048 + i1], %sum
  }
  func.return %y : !nn.tensor<200x2048xf32>
}

// -----

// Lanes along i1 could transpose the reads with rows along i0, or the write with rows along i2, but not both.
// CHECK-LABEL: @one_axis_of_rows(
// CHECK: #cpu.tiles<lane_axis=i0, lanes=8, row_axes=[i2]
func.func @one_axis_of_rows(%x: !nn.tensor<38912xf32>) -> !nn.tensor<77824xf32> {
  %y = loop.map (i0 < 19, i1 < 64, i2 < 64) : tensor<77824xf32> {
  ^bb0(%out: !nn.tensor<77824xf32>):
    %a = loop.read %x[i1 * 608 + (i2 // 2) * 19 + i0] : f32
    %b = loop.read %x[i1 * 608 + (i2 // 3) * 19 + i0] : f32
    %sum = simd.add %a, %b : f32
    loop.write %out[i0 * 4096 + i1 * 64 + i2], %sum
  }
  func.return %y : !nn.tensor<77824xf32>
}
