// RUN: lowerdeck-opt %s --split-input-file -p spell-out-checks | filecheck %s

// Two ops need the same, and it is checked once, before either.
// CHECK-LABEL: @sizes(
// CHECK-NEXT: nn.check <low=n, high=m, {{.*}}equal=True>
// CHECK-NEXT: nn.neg
// CHECK-NEXT: nn.add
// CHECK-NEXT: nn.mul
func.func @sizes(%a: !nn.tensor<{n}xf32>, %b: !nn.tensor<{m}xf32>) -> !nn.tensor<{n}xf32> {
  %c = nn.neg %a : tensor<{n}xf32>
  %d = nn.add %c, %b : tensor<{n}xf32>
  %y = nn.mul %d, %b : tensor<{n}xf32>
  func.return %y : !nn.tensor<{n}xf32>
}

// -----

// A check rises no further than its symbol, and never out of a branch.
// CHECK-LABEL: @limits(
// CHECK-NEXT: nn.bind_size
// CHECK-NEXT: nn.check <low=m, high=4,
// CHECK-NEXT: nn.neg
// CHECK-NEXT: nn.if
// CHECK-NEXT: nn.check <low=1, high=m,
func.func @limits(%k: !nn.tensor<i64>, %flag: !nn.tensor<i1>) -> !nn.tensor<i64> {
  nn.bind_size %k <symbol=m>
  %y = nn.neg %k : tensor<i64>
  nn.check <low=m, high=4, message="too many">
  nn.if %flag {
    nn.check <low=1, high=m, message="too few">
    nn.yield
  } {
    nn.yield
  }
  func.return %y : !nn.tensor<i64>
}

// -----

// Indices and divisors are data. A constant divisor needs no test.
// CHECK-LABEL: @data(
// CHECK: nn.assert {{.*}}out of range
// CHECK-NEXT: nn.gather
// CHECK: nn.assert {{.*}}divided by zero
// CHECK-NEXT: nn.div
// CHECK-NOT: nn.assert
// CHECK: func.return
func.func @data(%x: !nn.tensor<5xi64>, %i: !nn.tensor<2xi64>) -> !nn.tensor<2xi64> {
  %a = nn.gather %x, %i <axis=0> : tensor<2xi64>
  %b = nn.div %a, %i : tensor<2xi64>
  %three = nn.constant <i64 = [3]>
  %y = nn.rem %b, %three : tensor<2xi64>
  func.return %y : !nn.tensor<2xi64>
}
