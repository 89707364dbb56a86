// RUN: lowerdeck-opt %s --split-input-file --verify-diagnostics | filecheck %s
// RUN: not lowerdeck-opt %s --split-input-file 2>&1 | filecheck %s --check-prefix FIRST

// CHECK: nn.neg
func.func @main(%x: !nn.tensor<2xf32>) -> !nn.tensor<2xf32> {
  %y = nn.neg %x : tensor<2xf32>
  func.return %y : !nn.tensor<2xf32>
}

// -----

// CHECK: // -----
// CHECK-NEXT: error: {{.*}}:17:3 is not valid: %y = nn.neg: it must give tensor<2xf32>
// FIRST: error: {{.*}}:17:3 is not valid: %y = nn.neg: it must give tensor<2xf32>
func.func @main(%x: !nn.tensor<2xf32>) -> !nn.tensor<3xf32> {
  // expected-error @+1 {{must give tensor<2xf32>}}
  %y = nn.neg %x : tensor<3xf32>
  func.return %y : !nn.tensor<3xf32>
}

// -----

// The line is the file's, not the part's.
// CHECK: diagnostics.mlir:27:{{[0-9]+}}:
func.func @main(%x: !nn.tensor<2xf32>) -> !nn.tensor<2xf32> {
  // expected-error @+1 {{nn.absent}}
  %y = nn.absent %x : tensor<2xf32>
  func.return %y : !nn.tensor<2xf32>
}
