// RUN: lowerdeck-opt %s -p 'set-target{threads=1},plan-arena' | filecheck %s
// RUN: lowerdeck-opt %s -p 'set-target{threads=2},plan-arena' | filecheck %s --check-prefix=TWO

// For several threads, %c lies in the middle of where %a was.
// TWO: %a = host.alloc <offset=0>
// TWO-NEXT: %b = host.alloc <offset=448>
// TWO-NEXT: %c = host.alloc <offset=64>

// %c takes the place of %a. What has an open size, or outlives the call, stays on the heap.
// CHECK: lowerdeck.arena = #nn.param<576>
// CHECK: %a = host.alloc <offset=0>
// CHECK-NEXT: %b = host.alloc <offset=448>
// CHECK-NEXT: %c = host.alloc <offset=0>
// CHECK-NEXT: %open = host.alloc : tensor
// CHECK-NEXT: host.free %open
// CHECK-NEXT: %y = host.alloc : tensor
// CHECK-NEXT: func.return
func.func @main(%x: !nn.tensor<{n}xf32>) -> !nn.tensor<4xf32> {
  %a = host.alloc : tensor<100xf32>
  %b = host.alloc : tensor<65xi8>
  host.free %a
  %c = host.alloc : tensor<50xf32>
  %open = host.alloc : tensor<{n}xf32>
  host.free %open
  host.free %b
  host.free %c
  %y = host.alloc : tensor<4xf32>
  func.return %y : !nn.tensor<4xf32>
}
