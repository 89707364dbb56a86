// RUN: lowerdeck-opt %s --split-input-file -p lower-to-loops,assign-buffers | filecheck %s

// CHECK-LABEL: @fixed(
// CHECK-NEXT: %[[A:.*]] = host.alloc : tensor<4xf32>
// CHECK: loop.write %[[A]][
// CHECK: %[[Y:.*]] = host.output <position=0>
// CHECK: loop.write %[[Y]][
// CHECK-NEXT: }
// CHECK-NEXT: host.free %[[A]]
// CHECK-NEXT: %[[AGAIN:.*]] = host.output <position=1>
// CHECK-NEXT: host.copy %[[Y]], %[[AGAIN]]
func.func @fixed(%x: !nn.tensor<4xf32>) -> (!nn.tensor<4xf32>, !nn.tensor<4xf32>) {
  %a = nn.exp %x : tensor<4xf32>
  %y = nn.add %a, %a : tensor<4xf32>
  func.return %y, %y : !nn.tensor<4xf32>, !nn.tensor<4xf32>
}

// -----

// The parts share a buffer, which outlives the call because its size is open.
// CHECK-LABEL: @joined(
// CHECK-NEXT: %[[Y:.*]] = host.alloc : tensor<{n * 2}xf32>
// CHECK-NOT: host.
// CHECK: func.return %[[Y]]
func.func @joined(%x: !nn.tensor<{n}xf32>) -> !nn.tensor<{n * 2}xf32> {
  %y = nn.concat %x, %x <axis=0> : tensor<{n * 2}xf32>
  func.return %y : !nn.tensor<{n * 2}xf32>
}

// -----

// The first scatter must not touch the input. The second works in place.
// CHECK-LABEL: @scatters(
// CHECK: %[[Y:.*]] = host.alloc : tensor<{n}xf32>
// CHECK-NEXT: host.copy %x, %[[Y]]
// CHECK-NOT: {{host.copy|host.alloc : tensor<.n.xf32>}}
// CHECK: func.return %[[Y]]
func.func @scatters(%x: !nn.tensor<{n}xf32>, %u: !nn.tensor<2xf32>, %i: !nn.tensor<2xi64>) -> !nn.tensor<{n}xf32> {
  %s = nn.scatter %x, %u, %i <axis=0, combine="add"> : tensor<{n}xf32>
  %y = nn.scatter %s, %u, %i <axis=0, combine="mul"> : tensor<{n}xf32>
  func.return %y : !nn.tensor<{n}xf32>
}

// -----

// The loop gets a copy to own, and appends to it in place.
// CHECK-LABEL: @appends(
// CHECK: host.copy %x, %[[START:.*]]
// CHECK-NEXT: nn.loop %true, %[[START]]
// CHECK: %[[GROWN:.*]] = host.grow %list : tensor<{m + 2}xf32>
// CHECK-NOT: host.
// CHECK: nn.yield %true, %[[GROWN]]
func.func @appends(%x: !nn.tensor<2xf32>) -> !nn.tensor<{m}xf32> {
  %true = nn.constant <i1 = [True]>
  %y = nn.loop %true, %x <defines=[m], counter=trip, trips=5> : tensor<{m}xf32> {
  ^bb0(%list: !nn.tensor<{m}xf32>):
    %longer = nn.concat %list, %x <axis=0> : tensor<{m + 2}xf32>
    nn.yield %true, %longer
  }
  func.return %y : !nn.tensor<{m}xf32>
}

// -----

// Shared layers become launches of one kernel.
// CHECK: host.kernel (i0 < 4) <symbol="kernel_0">
// CHECK-NOT: host.kernel
// CHECK-LABEL: @layers(
// CHECK-NEXT: %[[H:.*]] = host.alloc
// CHECK-NEXT: host.launch %x, %a, %[[H]] <kernel="kernel_0"
// CHECK-NEXT: %[[Y:.*]] = host.output
// CHECK-NEXT: host.launch %[[H]], %b, %[[Y]] <kernel="kernel_0"
// CHECK-NEXT: host.free %[[H]]
func.func @layers(%x: !nn.tensor<4xf32>, %a: !nn.tensor<4xf32>, %b: !nn.tensor<4xf32>) -> !nn.tensor<4xf32> {
  %y = loop.layers %x, %a, %b <count=2> : tensor<4xf32> {
  ^bb0(%h: !nn.tensor<4xf32>, %own: !nn.tensor<4xf32>):
    %next = nn.mul %h, %own : tensor<4xf32>
    nn.yield %next
  }
  func.return %y : !nn.tensor<4xf32>
}
