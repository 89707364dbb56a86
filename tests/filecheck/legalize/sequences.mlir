// RUN: lowerdeck-opt %s --split-input-file -p legalize-sequences | filecheck %s

// CHECK-LABEL: @append_in_a_loop
// CHECK: nn.constant <0x4xf32 = []>
// CHECK-NEXT: nn.loop {{.*}} defines=[length]> : tensor<{length}x4xf32>
// CHECK: nn.concat {{.*}} <axis=0> : tensor<{length + 1}x4xf32>
// CHECK-NEXT: nn.yield
// CHECK: nn.bind_size {{.*}} <symbol=n>
// CHECK-NEXT: %y = nn.reshape
func.func @append_in_a_loop(%x: !nn.tensor<4xf32>) -> !nn.tensor<{n}x4xf32> {
  %true = nn.constant <i1 = [True]>
  %none = nn.sequence_empty <dtype=dtype("f32")> : empty_sequence<f32>
  %all = nn.loop %true, %none <counter=trip, trips=10> : sequence<4xf32> {
  ^bb0(%so_far: !nn.sequence<4xf32>):
    %more = nn.sequence_insert %so_far, %x : sequence<4xf32>
    nn.yield %true, %more
  }
  %y = nn.sequence_concat %all <defines=[n], axis=0, stack=True> : tensor<{n}x4xf32>
  func.return %y : !nn.tensor<{n}x4xf32>
}

// -----

// CHECK-LABEL: @interface
// CHECK-SAME: (%0: !nn.tensor<{elements}xf32>, %1: !nn.tensor<{length}x3xi64>, %x:
// CHECK-SAME: -> (!nn.tensor<{elements + 8}xf32>, !nn.tensor<{length + 1}x3xi64>)
// CHECK-NEXT: nn.sizes <values=[elements, 2, 4], shape=[1, 3]>
func.func @interface(%items: !nn.sequence<?x4xf32>, %x: !nn.tensor<2x4xf32>) -> !nn.sequence<?x4xf32> {
  %more = nn.sequence_insert %items, %x : sequence<?x4xf32>
  func.return %more : !nn.sequence<?x4xf32>
}
