// RUN: lowerdeck-opt %s --split-input-file -p 'set-target{cpu=x86-64-v3 threads=1},split-tasks' | filecheck %s

// CHECK-LABEL: @runs(
// CHECK-NEXT: loop.map (w0 < 2)
// CHECK: loop.for (u0 < w0 * 4 + 4) <start=w0 * 4>
// CHECK-NEXT: loop.define <symbol=i0, extent=8, value=u0>
// CHECK-NEXT: loop.for (i1 < 3)
func.func @runs(%x: !nn.tensor<8x3xf32>) -> !nn.tensor<8x3xf32> {
  %y = loop.map (i0 < 8, i1 < 3) attributes {schedule = #cpu.tasks<tasks=2>} : tensor<8x3xf32> {
  ^bb0(%out: !nn.tensor<8x3xf32>):
    %v = loop.read %x[i0, i1] : f32
    %r = simd.neg %v : f32
    loop.write %out[i0, i1], %r
  }
  func.return %y : !nn.tensor<8x3xf32>
}

// -----

// Two axes are shared as one, and there are no more tasks than points.
// CHECK-LABEL: @two_axes(
// CHECK-NEXT: loop.map (w0 < 6)
// CHECK: loop.define <symbol=i0, extent=2, value=w0 // 3>
// CHECK-NEXT: loop.define <symbol=i1, extent=3, value=w0 % 3>
func.func @two_axes(%x: !nn.tensor<2x3xf32>) -> !nn.tensor<2x3xf32> {
  %y = loop.map (i0 < 2, i1 < 3) attributes {schedule = #cpu.tasks<tasks=16, parallel=2>} : tensor<2x3xf32> {
  ^bb0(%out: !nn.tensor<2x3xf32>):
    %v = loop.read %x[i0, i1] : f32
    %r = simd.neg %v : f32
    loop.write %out[i0, i1], %r
  }
  func.return %y : !nn.tensor<2x3xf32>
}

// -----

// CHECK-LABEL: @alone(
// CHECK-NEXT: loop.map ()
// CHECK: loop.for (i0 < 8)
func.func @alone(%x: !nn.tensor<8xf32>) -> !nn.tensor<8xf32> {
  %y = loop.map (i0 < 8) attributes {schedule = #cpu.tasks<>} : tensor<8xf32> {
  ^bb0(%out: !nn.tensor<8xf32>):
    %v = loop.read %x[i0] : f32
    %r = simd.neg %v : f32
    loop.write %out[i0], %r
  }
  func.return %y : !nn.tensor<8xf32>
}

// -----

// Each task fills half of the border.
// CHECK-LABEL: @border(
// CHECK-NEXT: %inner = loop.map (w0 < 2)
// CHECK-NEXT: ^bb0(%[[OUT:.*]]: !nn.tensor<12xf32>):
// CHECK: loop.write %[[OUT]][i0]
// CHECK: loop.for (u1 < w0 * 2 + 2) <start=w0 * 2>
// CHECK-NEXT: loop.define <symbol=i1, extent=4, value=u1>
// CHECK: loop.write %[[OUT]][i1 + 8]
// CHECK-NOT: loop.map
// CHECK: loop.join %inner :
func.func @border(%x: !nn.tensor<8xf32>) -> !nn.tensor<12xf32> {
  %inner = loop.map (i0 < 8) attributes {schedule = #cpu.tasks<tasks=2>} : tensor<12xf32> {
  ^bb0(%out: !nn.tensor<12xf32>):
    %v = loop.read %x[i0] : f32
    loop.write %out[i0], %v
  }
  %edge = loop.map (i0 < 4) <strategy="border"> attributes {schedule = #cpu.tasks<>} : tensor<12xf32> {
  ^bb0(%rest: !nn.tensor<12xf32>):
    %zero = simd.constant <value=0.0> : f32
    loop.write %rest[i0 + 8], %zero
  }
  %y = loop.join %edge, %inner : tensor<12xf32>
  func.return %y : !nn.tensor<12xf32>
}
