// RUN: lowerdeck-opt %s --split-input-file --target opencl --device-profile nvidia --until schedule | filecheck %s
// RUN: lowerdeck-opt %s --split-input-file --target opencl --device-profile amd --until schedule \
// RUN:   | lowerdeck-opt --split-input-file -t opencl | filecheck %s --check-prefix C

// A product is staged in local memory, summed in a register tile, and finished by its epilogue in the same kernel.
func.func @main(%a: !nn.tensor<128x32xf32>, %b: !nn.tensor<32x64xf32>) -> !nn.tensor<128x64xf32> {
  %product = nn.matmul %a, %b : tensor<128x64xf32>
  %y = nn.tanh %product : tensor<128x64xf32>
  func.return %y : !nn.tensor<128x64xf32>
}
// CHECK:      host.kernel
// CHECK:        device.local
// CHECK-NEXT:   device.local
// CHECK-NEXT:   device.items (l0 < 128)
// CHECK:          simd.load {{.*}} : <1x4xf32>
// CHECK:          device.barrier
// CHECK:          simd.fma {{.*}} : <{{[0-9]+}}x4xf32>
// CHECK:          device.barrier
// CHECK:          simd.tanh
// CHECK:      func.func @main
// CHECK-NEXT:   host.output
// CHECK-NEXT:   host.launch
// CHECK-NEXT:   func.return

// C: kernel __attribute__((reqd_work_group_size(256, 1, 1)))
// C: local float shared
// C: *(global const float4 *)&in
// C: barrier(CLK_LOCAL_MEM_FENCE);
// C: multiply_add_float4(
// C: tanh_float4(

// -----

// A work-group takes a row of a softmax. Its items wait for each other before they read back the exponentials.
func.func @main(%x: !nn.tensor<{n}x1000xf32>) -> !nn.tensor<{n}x1000xf32> {
  %y = nn.softmax %x <axis=1> : tensor<{n}x1000xf32>
  func.return %y : !nn.tensor<{n}x1000xf32>
}
// CHECK:      host.kernel (w0 < n)
// CHECK:        device.items (l0 < 256)
// CHECK:          simd.exp
// CHECK:          device.barrier <buffers=True>

// C: const long group = get_group_id(0);
// C: barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);
