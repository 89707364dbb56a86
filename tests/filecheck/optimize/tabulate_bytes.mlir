// RUN: lowerdeck-opt %s --split-input-file --cpu znver5 -p tabulate-bytes | filecheck %s

// CHECK-LABEL: @activation(
// CHECK-NEXT: nn.constant <256xi8
// CHECK-NEXT: nn.bitcast %x <to=dtype("ui8")>
// CHECK-NEXT: nn.cast {{.*}} <to=dtype("i32")>
// CHECK-NEXT: nn.gather
// CHECK-NEXT: func.return
func.func @activation(%x: !nn.tensor<{n}x4xi8>) -> !nn.tensor<{n}x4xi8> {
  %real = nn.cast %x <to=dtype("f32")> : tensor<{n}x4xf32>
  %gate = nn.sigmoid %real : tensor<{n}x4xf32>
  %gated = nn.mul %real, %gate : tensor<{n}x4xf32>
  %y = nn.cast %gated <to=dtype("i8")> : tensor<{n}x4xi8>
  func.return %y : !nn.tensor<{n}x4xi8>
}

// -----

// One is too short, one differs by channel, and one faults on a zero.
// CHECK-LABEL: @near_misses(
// CHECK-NOT: nn.gather
func.func @near_misses(%x: !nn.tensor<2xi8>) -> (!nn.tensor<2xi8>, !nn.tensor<2xi8>, !nn.tensor<2xi8>) {
  %short = nn.mul %x, %x : tensor<2xi8>
  %real = nn.cast %x <to=dtype("f32")> : tensor<2xf32>
  %gate = nn.sigmoid %real : tensor<2xf32>
  %scales = nn.constant <2xf32 = [10.0, 100.0]>
  %scaled = nn.mul %gate, %scales : tensor<2xf32>
  %by_channel = nn.cast %scaled <to=dtype("i8")> : tensor<2xi8>
  %faulting = nn.mod %short, %x : tensor<2xi8>
  func.return %short, %by_channel, %faulting : !nn.tensor<2xi8>, !nn.tensor<2xi8>, !nn.tensor<2xi8>
}
