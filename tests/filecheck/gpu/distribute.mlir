// RUN: lowerdeck-opt %s --split-input-file -p 'set-target{kind=opencl profile=nvidia},distribute' | filecheck %s

// CHECK-LABEL: @points(
// CHECK-NEXT: loop.map (w0 < 4)
// CHECK: device.items (l0 < 64)
// CHECK: simd.load %x{{.*}} : <1x4xf32>
func.func @points(%x: !nn.tensor<1024xf32>) -> !nn.tensor<1024xf32> {
  %y = loop.map (i0 < 1024) attributes {schedule = #gpu.points<axis=i0, lanes=4, items=64>} : tensor<1024xf32> {
  ^bb0(%out: !nn.tensor<1024xf32>):
    %v = loop.read %x[i0] : f32
    %r = simd.neg %v : f32
    loop.write %out[i0], %r
  }
  func.return %y : !nn.tensor<1024xf32>
}

// -----

// CHECK-LABEL: @rows(
// CHECK: loop.map (w0 < 96)
// CHECK: device.items (l0 < 2)
// CHECK: device.barrier
func.func @rows(%x: !nn.tensor<12x2xf32>) -> !nn.tensor<12x8xf32> {
  %w = nn.constant <2x8xf32 = [0.0, 1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0, 10.0, 11.0, 12.0, 13.0, 14.0, 15.0, 16.0, 17.0]>
  %y = loop.map (i0 < 12, i1 < 8) attributes {schedule = #gpu.rows<items=2>} : tensor<12x8xf32> {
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

// CHECK-LABEL: @direct(
// CHECK-NOT: device.local
// CHECK: device.items (l0 < 6)
// CHECK: simd.fma {{.*}} : <2x4xf32>
func.func @direct(%x: !nn.tensor<12x2xf32>) -> !nn.tensor<12x8xf32> {
  %w = nn.constant <2x8xf32 = [0.0, 1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0, 10.0, 11.0, 12.0, 13.0, 14.0, 15.0, 16.0, 17.0]>
  %y = loop.map (i0 < 12, i1 < 8) attributes {schedule = #gpu.tiles<item=[2, 4], group=[3, 2]>} : tensor<12x8xf32> {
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

// CHECK-LABEL: @staged(
// CHECK: loop.map (w0 < 2)
// CHECK: device.local
// CHECK-NEXT: device.local
// CHECK-NEXT: device.items (l0 < 6)
// CHECK: device.barrier
// CHECK: simd.fma {{.*}} : <2x4xf32>
// CHECK: device.barrier
func.func @staged(%x: !nn.tensor<12x2xf32>) -> !nn.tensor<12x8xf32> {
  %w = nn.constant <2x8xf32 = [0.0, 1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0, 10.0, 11.0, 12.0, 13.0, 14.0, 15.0, 16.0, 17.0]>
  %y = loop.map (i0 < 12, i1 < 8) attributes {schedule = #gpu.tiles<item=[2, 4], group=[3, 2], staged=2>} : tensor<12x8xf32> {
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
