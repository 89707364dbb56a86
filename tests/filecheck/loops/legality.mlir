// RUN: not lowerdeck-opt %s -p check-loops 2>&1 | filecheck %s --check-prefix LOOPS
// RUN: not lowerdeck-opt %s -p loops,check-host 2>&1 | filecheck %s --check-prefix HOST

// LOOPS: nn.neg remains after 'loops'
// HOST: loop.map remains after 'schedule'
func.func @main(%x: !nn.tensor<2xf32>, %flag: !nn.tensor<i1>) -> !nn.tensor<2xf32> {
  %y = nn.if %flag : tensor<2xf32> {
    nn.yield %x
  } {
    %z = nn.neg %x : tensor<2xf32>
    nn.yield %z
  }
  func.return %y : !nn.tensor<2xf32>
}
