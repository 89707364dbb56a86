// RUN: lowerdeck-opt %s --split-input-file -p 'set-target{kind=opencl profile=nvidia},choose-schedules' | filecheck %s

// Two terms are too few to stage in local memory.
// CHECK-LABEL: @product(
// CHECK: schedule = #gpu.tiles<item=[8, 4], group=[{{[0-9, ]+}}], pack=True
func.func @product(%x: !nn.tensor<4096x2xf32>) -> !nn.tensor<4096x8xf32> {
  %w = nn.constant <2x8xf32 = [0.0, 1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0, 10.0, 11.0, 12.0, 13.0, 14.0, 15.0, 16.0, 17.0]>
  %y = loop.map (i0 < 4096, i1 < 8) : tensor<4096x8xf32> {
  ^bb0(%out: !nn.tensor<4096x8xf32>):
    %sum = loop.contract (k0 < 2) <rows=[i0], columns=[i1]> : f32 {
      %a = loop.read %x[i0, k0] : f32
      %b = loop.read %w[k0, i1] : f32
      loop.yield %a, %b
    }
    loop.write %out[i0, i1], %sum
  }
  func.return %y : !nn.tensor<4096x8xf32>
}

// -----

// CHECK-LABEL: @points(
// CHECK: schedule = #gpu.points<axis=i0, lanes=4, items=256>
func.func @points(%x: !nn.tensor<1000000xf32>) -> !nn.tensor<1000000xf32> {
  %y = loop.map (i0 < 1000000) : tensor<1000000xf32> {
  ^bb0(%out: !nn.tensor<1000000xf32>):
    %v = loop.read %x[i0] : f32
    %r = simd.neg %v : f32
    loop.write %out[i0], %r
  }
  func.return %y : !nn.tensor<1000000xf32>
}

// -----

// CHECK-LABEL: @long_sums(
// CHECK: schedule = #gpu.rows<items=256
func.func @long_sums(%x: !nn.tensor<3x4096xf32>) -> !nn.tensor<3xf32> {
  %y = loop.map (i0 < 3) : tensor<3xf32> {
  ^bb0(%out: !nn.tensor<3xf32>):
    %sum = loop.reduce (k0 < 4096) <kind="add"> : f32 {
      %v = loop.read %x[i0, k0] : f32
      loop.yield %v
    }
    loop.write %out[i0], %sum
  }
  func.return %y : !nn.tensor<3xf32>
}

// -----

// A schedule that is there is kept.
// CHECK-LABEL: @kept(
// CHECK: schedule = #gpu.points<items=2>
func.func @kept(%x: !nn.tensor<12x2xf32>) -> !nn.tensor<12x8xf32> {
  %w = nn.constant <2x8xf32 = [0.0, 1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0, 10.0, 11.0, 12.0, 13.0, 14.0, 15.0, 16.0, 17.0]>
  %y = loop.map (i0 < 12, i1 < 8) attributes {schedule = #gpu.points<items=2>} : tensor<12x8xf32> {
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
