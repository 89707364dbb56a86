// RUN: lowerdeck-opt %s --split-input-file -p 'share-layers{layers=2 ops=1}' | filecheck %s

// Each layer has weights and an input of its own, and all have the same gate.
// CHECK-LABEL: @equal(
// CHECK: %y = loop.layers %h0, %w0, %w1, %a, %b <count=2> : tensor<1x2xf32> {
// CHECK-NEXT: ^bb0(%[[H:.*]]: !nn.tensor<1x2xf32>, %[[W:.*]]: !nn.tensor<2x2xf32>, %[[OWN:.*]]: !nn.tensor<2xf32>):
// CHECK-NEXT: nn.matmul %[[H]], %[[W]]
// CHECK-NEXT: nn.add %p0, %[[OWN]]
// CHECK-NEXT: %h1 = nn.mul %s0, %gate
// CHECK-NEXT: nn.yield %h1
// CHECK-NEXT: }
// CHECK-NEXT: func.return %y
func.func @equal(%x: !nn.tensor<1x2xf32>, %a: !nn.tensor<2xf32>, %b: !nn.tensor<2xf32>) -> !nn.tensor<1x2xf32> {
  %gate = nn.tanh %a : tensor<2xf32>
  %h0 = nn.exp %x : tensor<1x2xf32>
  %w0 = nn.constant <2x2xf32 = [1.0, 2.0, 3.0, 4.0]>
  %p0 = nn.matmul %h0, %w0 : tensor<1x2xf32>
  %s0 = nn.add %p0, %a : tensor<1x2xf32>
  %h1 = nn.mul %s0, %gate : tensor<1x2xf32>
  %w1 = nn.constant <2x2xf32 = [5.0, 6.0, 7.0, 8.0]>
  %p1 = nn.matmul %h1, %w1 : tensor<1x2xf32>
  %s1 = nn.add %p1, %b : tensor<1x2xf32>
  %y = nn.mul %s1, %gate : tensor<1x2xf32>
  func.return %y : !nn.tensor<1x2xf32>
}

// -----

// A scalar becomes part of a kernel's code, so layers that differ in one stay apart.
// CHECK-LABEL: @other_scalar(
// CHECK-NOT: loop.layers
// CHECK: func.return
func.func @other_scalar(%x: !nn.tensor<1x2xf32>, %w: !nn.tensor<2x2xf32>) -> !nn.tensor<1x2xf32> {
  %h0 = nn.exp %x : tensor<1x2xf32>
  %two = nn.constant <f32 = [2.0]>
  %p0 = nn.matmul %h0, %w : tensor<1x2xf32>
  %h1 = nn.mul %p0, %two : tensor<1x2xf32>
  %three = nn.constant <f32 = [3.0]>
  %p1 = nn.matmul %h1, %w : tensor<1x2xf32>
  %y = nn.mul %p1, %three : tensor<1x2xf32>
  func.return %y : !nn.tensor<1x2xf32>
}

// -----

// Nothing between these is stored, since they fuse into one kernel.
// CHECK-LABEL: @formulas(
// CHECK-NOT: loop.layers
// CHECK: func.return
func.func @formulas(%x: !nn.tensor<2xf32>) -> !nn.tensor<2xf32> {
  %a = nn.exp %x : tensor<2xf32>
  %b = nn.tanh %a : tensor<2xf32>
  %c = nn.tanh %b : tensor<2xf32>
  %y = nn.tanh %c : tensor<2xf32>
  func.return %y : !nn.tensor<2xf32>
}
