// RUN: lowerdeck-opt %s -p lower-to-loops,assign-buffers,outline-kernels,check-host | filecheck %s

// The first and the last map share a kernel. The middle one adds the other zero.
// CHECK: host.kernel (i0 < n) <symbol="[[FIRST:[a-z_0-9]+]]", sizes=[n]>
// CHECK-NEXT: !host.buffer<f32>
// CHECK: <value=0.0>
// CHECK: host.kernel (i0 < n) <symbol="[[SECOND:[a-z_0-9]+]]", sizes=[n]>
// CHECK: <value=-0.0>
// CHECK-NOT: host.kernel
// CHECK: func.func
// CHECK: host.launch %x, {{.*}}<kernel="[[FIRST]]"
// CHECK: host.launch {{.*}}<kernel="[[SECOND]]"
// CHECK: host.launch {{.*}}<kernel="[[FIRST]]"
func.func @main(%x: !nn.tensor<{n}xf32>) -> (!nn.tensor<{n}xf32>, !nn.tensor<{n}xf32>, !nn.tensor<{n}xf32>) {
  %zero = nn.constant <f32 = [0.0]>
  %other = nn.constant <f32 = [-0.0]>
  %a = nn.add %x, %zero : tensor<{n}xf32>
  %b = nn.add %a, %other : tensor<{n}xf32>
  %y = nn.add %b, %zero : tensor<{n}xf32>
  func.return %a, %b, %y : !nn.tensor<{n}xf32>, !nn.tensor<{n}xf32>, !nn.tensor<{n}xf32>
}
