// RUN: lowerdeck-opt %s -p chain-concats | filecheck %s

// CHECK: %two = nn.concat %a, %b <axis=0>
// CHECK-NEXT: %three = nn.concat %two, %a <axis=0>
// CHECK-NEXT: %four = nn.concat %three, %b <axis=0>
// CHECK-NEXT: %across = nn.concat %a, %b, %a <axis=1>
func.func @main(%a: !nn.tensor<1x2xf32>, %b: !nn.tensor<1x2xf32>) -> (!nn.tensor<4x2xf32>, !nn.tensor<1x6xf32>) {
  %two = nn.concat %a, %b <axis=0> : tensor<2x2xf32>
  %three = nn.concat %a, %b, %a <axis=0> : tensor<3x2xf32>
  %four = nn.concat %a, %b, %a, %b <axis=0> : tensor<4x2xf32>
  %across = nn.concat %a, %b, %a <axis=1> : tensor<1x6xf32>
  func.return %four, %across : !nn.tensor<4x2xf32>, !nn.tensor<1x6xf32>
}
