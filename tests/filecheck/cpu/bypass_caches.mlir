// RUN: lowerdeck-opt %s -p 'set-target{cpu=x86-64-v4 threads=1},bypass-caches' | filecheck %s

// CHECK-LABEL: symbol="fill"
// CHECK: simd.store %huge[{{.*}} <tile=[2, 32], nontemporal=True>
// CHECK-NOT: nontemporal
// CHECK: func.return
host.kernel <symbol="fill"> {
^bb0(%huge: !host.buffer<f32>, %small: !host.buffer<f32>, %output: !host.buffer<f32>, %reread: !host.buffer<f32>, %mixed: !host.buffer<f32>):
  %one = simd.constant <value=1.0> : f32
  simd.store %huge[row * 64 + lane + 16], %one <tile=[2, 32]>
  // These fill a part of a line.
  simd.store %huge[lane + 8], %one <tile=[1, 16]>
  simd.store %huge[row * 24 + lane], %one <tile=[2, 16]>
  simd.store %huge[lane], %one <tile=[1, 8]>
  simd.store %huge[lane], %one <tile=[1, 16], count=9>
  simd.store %huge[lane * 17], %one <tile=[1, 16]>
  // These buffers stay in the cache, may start anywhere, are read here, or are small in one launch.
  simd.store %small[lane], %one <tile=[1, 16]>
  simd.store %output[lane], %one <tile=[1, 16]>
  simd.store %reread[lane], %one <tile=[1, 16]>
  %again = simd.load %reread[lane] : <1x16xf32>
  simd.store %mixed[lane], %again <tile=[1, 16]>
}
func.func @main() -> !nn.tensor<8000000xf32> {
  %a = host.alloc : tensor<8000000xf32>
  %b = host.alloc : tensor<8000000xf32>
  %c = host.alloc : tensor<8000000xf32>
  %d = host.alloc : tensor<1000xf32>
  %e = host.alloc : tensor<1000xf32>
  %y = host.output <position=0> : tensor<8000000xf32>
  host.launch %a, %d, %y, %b, %c <kernel="fill">
  host.launch %a, %d, %y, %b, %e <kernel="fill">
  func.return %y : !nn.tensor<8000000xf32>
}
