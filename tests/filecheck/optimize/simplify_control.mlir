// RUN: lowerdeck-opt %s -p simplify | filecheck %s

// CHECK-LABEL: @main
// CHECK-NEXT: nn.abs %x
// CHECK-NEXT: func.return
func.func @main(%x: !nn.tensor<{n}xf32>) -> !nn.tensor<{n}xf32> {
  %true = nn.constant <i1 = [True]>
  nn.assert %true <message="never">
  nn.check <low=n, high=n + 1, message="never">
  %false = nn.not %true : tensor<i1>
  %dead = nn.exp %x : tensor<{n}xf32>
  %y = nn.if %false : tensor<{n}xf32> {
    nn.yield %x
  } {
    %a = nn.abs %x : tensor<{n}xf32>
    nn.yield %a
  }
  func.return %y : !nn.tensor<{n}xf32>
}
