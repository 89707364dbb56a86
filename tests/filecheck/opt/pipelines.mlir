// RUN: lowerdeck-opt %s -p cse,dce | filecheck %s
// RUN: lowerdeck-opt %s --print-op-generic | lowerdeck-opt -p cse -p dce | filecheck %s
// RUN: lowerdeck-opt %s -p 'set-target{cpu=x86-64-v3 threads=3},legalize' | filecheck %s --check-prefix PHASE
// RUN: lowerdeck-opt %s --cpu x86-64-v3 --threads 3 --until legalize | filecheck %s --check-prefix PHASE
// RUN: lowerdeck-opt %s -p cse,dce --print-ir-diff 2>&1 | filecheck %s --check-prefix DIFF
// RUN: not lowerdeck-opt %s -p legalise 2>&1 | filecheck %s --check-prefix TYPO

func.func @main(%x: !nn.tensor<{n}xf32>) -> !nn.tensor<{n}xf32> {
  %a = nn.neg %x : tensor<{n}xf32>
  %b = nn.neg %x : tensor<{n}xf32>
  %y = nn.mul %a, %b : tensor<{n}xf32>
  func.return %y : !nn.tensor<{n}xf32>
}

// CHECK: %a = nn.neg %x
// CHECK-NEXT: nn.mul %a, %a

// PHASE: lowerdeck.target = #nn.param<["cpu", "x86-64-v3", 3]>
// PHASE-SAME: lowerdeck.phase = "legalize"

// DIFF: // cse: changed
// DIFF: - %b = nn.neg %x
// DIFF: + %y = nn.mul %a, %a
// DIFF: // dce: no change

// TYPO: error: there is no pass named 'legalise'
// TYPO-NEXT: did you mean 'legalize'?
