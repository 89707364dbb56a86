// RUN: lowerdeck-opt %s --split-input-file -p legalize-unbind | filecheck %s

// CHECK-LABEL: @static_length
// CHECK-NEXT: nn.slice %x <starts=[0, 0], steps=[1, 1], shape=[3, 1]>
// CHECK-NEXT: %a = nn.reshape
// CHECK-NEXT: nn.slice %x <starts=[0, 1], steps=[1, 1], shape=[3, 1]>
// CHECK-NEXT: %b = nn.reshape
// CHECK-NEXT: func.return %a, %b
func.func @static_length(%x: !nn.tensor<3x2xf32>) -> (!nn.tensor<3xf32>, !nn.tensor<3xf32>) {
  %a, %b = nn.unbind %x <axis=1> : tensor<3xf32>, tensor<3xf32>
  func.return %a, %b : !nn.tensor<3xf32>, !nn.tensor<3xf32>
}

// -----

// CHECK-LABEL: @open_length
// CHECK-NEXT: nn.check <low=-n, high=-1,
// CHECK-NEXT: nn.slice %x <starts=[0, n - 1], steps=[1, 1], shape=[3, 1]>
// CHECK-NEXT: %last = nn.reshape
// CHECK-NEXT: %length = nn.sizes <values=[n], shape=[]>
// CHECK-NEXT: func.return
func.func @open_length(%x: !nn.tensor<3x{n}xf32>) -> (!nn.tensor<3xf32>, !nn.tensor<i64>) {
  %columns = nn.unbind %x <axis=1> : sequence<3xf32>
  %end = nn.constant <i64 = [-1]>
  %last = nn.sequence_at %columns, %end : tensor<3xf32>
  %length = nn.sequence_length %columns : tensor<i64>
  func.return %last, %length : !nn.tensor<3xf32>, !nn.tensor<i64>
}

// -----

// CHECK-LABEL: @static_length_read_at_run_time
// CHECK-NOT: nn.slice
// CHECK: nn.bind_size {{.*}} <symbol=position>
// CHECK: nn.bind_size {{.*}} <symbol=minus_position>
// CHECK-NEXT: nn.check
// CHECK-NEXT: nn.check
// CHECK-NEXT: nn.slice %x <starts=[0, {{.*}}position
// CHECK-NEXT: %column = nn.reshape
// CHECK-NEXT: func.return
func.func @static_length_read_at_run_time(%x: !nn.tensor<3x2xf32>, %i: !nn.tensor<i64>) -> !nn.tensor<3xf32> {
  %a, %b = nn.unbind %x <axis=1> : tensor<3xf32>, tensor<3xf32>
  %columns = nn.sequence_construct %a, %b : sequence<3xf32>
  %column = nn.sequence_at %columns, %i : tensor<3xf32>
  func.return %column : !nn.tensor<3xf32>
}
