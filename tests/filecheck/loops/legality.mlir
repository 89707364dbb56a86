// RUN: not lowerdeck-opt %s -p check-loops 2>&1 | filecheck %s --check-prefix LOOPS
// RUN: not lowerdeck-opt %s -p loops,check-host 2>&1 | filecheck %s --check-prefix HOST

// LOOPS: needs every computation in a map, but nn.neg is not
// LOOPS-NEXT: run lower-to-loops before it
// HOST: needs a buffer for every tensor, but loop.map gives a tensor
// HOST-NEXT: run assign-buffers before it
func.func @main(%x: !nn.tensor<2xf32>, %flag: !nn.tensor<i1>) -> !nn.tensor<2xf32> {
  %y = nn.if %flag : tensor<2xf32> {
    nn.yield %x
  } {
    %z = nn.neg %x : tensor<2xf32>
    nn.yield %z
  }
  func.return %y : !nn.tensor<2xf32>
}
