// RUN: lowerdeck-opt %s --split-input-file -p pin-checks,simplify | filecheck %s

// The reshapes go, but an odd size is still refused.
// CHECK-LABEL: @main(
// CHECK-NEXT: nn.check <low=n, high=(n // 2) * 2
// CHECK-NEXT: func.return %x
func.func @main(%x: !nn.tensor<{n}xf32>) -> !nn.tensor<{n}xf32> {
  %a = nn.reshape %x <shape=[n // 2, 2]> : tensor<{n // 2}x2xf32>
  %y = nn.reshape %a <shape=[n]> : tensor<{n}xf32>
  func.return %y : !nn.tensor<{n}xf32>
}
