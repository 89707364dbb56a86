// RUN: lowerdeck-opt %s --split-input-file -p simplify | filecheck %s

// CHECK-LABEL: @folds_constants(
// CHECK-NEXT: <2xf32 = [1.0, 4.0]>
// CHECK-NEXT: nn.add %x
func.func @folds_constants(%x: !nn.tensor<2xf32>) -> !nn.tensor<2xf32> {
  %a = nn.constant <2xf32 = [1.0, 2.0]>
  %b = nn.mul %a, %a : tensor<2xf32>
  %y = nn.add %x, %b : tensor<2xf32>
  func.return %y : !nn.tensor<2xf32>
}

// -----

// CHECK-LABEL: @neutral_operands(
// CHECK-NEXT: func.return %x
func.func @neutral_operands(%x: !nn.tensor<2xf32>) -> !nn.tensor<2xf32> {
  %one = nn.constant <f32 = [1.0]>
  %zero = nn.constant <2xf32 = [0.0, 0.0]>
  %low = nn.constant <f32 = [float("-inf")]>
  %a = nn.mul %one, %x : tensor<2xf32>
  %b = nn.sub %a, %zero : tensor<2xf32>
  %y = nn.max %b, %low : tensor<2xf32>
  func.return %y : !nn.tensor<2xf32>
}

// -----

// -0.0 + 0.0 is 0.0, and infinity times 0 is NaN.
// CHECK-LABEL: @zeros_that_matter(
// CHECK: nn.add
// CHECK-NEXT: nn.mul
func.func @zeros_that_matter(%x: !nn.tensor<2xf32>) -> (!nn.tensor<2xf32>, !nn.tensor<2xf32>) {
  %zero = nn.constant <f32 = [0.0]>
  %a = nn.add %x, %zero : tensor<2xf32>
  %b = nn.mul %x, %zero : tensor<2xf32>
  func.return %a, %b : !nn.tensor<2xf32>, !nn.tensor<2xf32>
}

// -----

// CHECK-LABEL: @absorbing_operand(
// CHECK-NEXT: <2xi32 = [0, 0]>
// CHECK-NEXT: func.return
func.func @absorbing_operand(%x: !nn.tensor<2xi32>) -> !nn.tensor<2xi32> {
  %zero = nn.constant <i32 = [0]>
  %y = nn.mul %x, %zero : tensor<2xi32>
  func.return %y : !nn.tensor<2xi32>
}

// -----

// CHECK-LABEL: @combines_constants(
// CHECK-NEXT: <i32 = [7]>
// CHECK-NEXT: nn.add %x
// CHECK-NEXT: func.return
func.func @combines_constants(%x: !nn.tensor<2xi32>) -> !nn.tensor<2xi32> {
  %two = nn.constant <i32 = [2]>
  %five = nn.constant <i32 = [5]>
  %a = nn.add %x, %two : tensor<2xi32>
  %y = nn.add %five, %a : tensor<2xi32>
  func.return %y : !nn.tensor<2xi32>
}

// -----

// CHECK-LABEL: @keeps_the_order_of_float_sums(
// CHECK: nn.add %x, %big
// CHECK-NEXT: nn.add %a, %back
func.func @keeps_the_order_of_float_sums(%x: !nn.tensor<2xf32>) -> !nn.tensor<2xf32> {
  %big = nn.constant <f32 = [8388608.0]>
  %back = nn.constant <f32 = [-8388608.0]>
  %a = nn.add %x, %big : tensor<2xf32>
  %y = nn.add %a, %back : tensor<2xf32>
  func.return %y : !nn.tensor<2xf32>
}

// -----

// CHECK-LABEL: @negations(
// CHECK-NEXT: nn.select %c, %z, %x
// CHECK-NEXT: func.return
func.func @negations(%x: !nn.tensor<2xf32>, %z: !nn.tensor<2xf32>, %c: !nn.tensor<2xi1>) -> !nn.tensor<2xf32> {
  %a = nn.neg %x : tensor<2xf32>
  %b = nn.neg %a : tensor<2xf32>
  %n = nn.not %c : tensor<2xi1>
  %y = nn.select %n, %b, %z : tensor<2xf32>
  func.return %y : !nn.tensor<2xf32>
}

// -----

// CHECK-LABEL: @cube(
// CHECK-NEXT: nn.mul %x, %x
// CHECK-NEXT: nn.mul
// CHECK-NEXT: func.return
func.func @cube(%x: !nn.tensor<2xf32>) -> !nn.tensor<2xf32> {
  %three = nn.constant <f32 = [3.0]>
  %y = nn.pow %x, %three : tensor<2xf32>
  func.return %y : !nn.tensor<2xf32>
}

// -----

// CHECK-LABEL: @only_exact_reciprocals(
// CHECK: <f32 = [0.125]>
// CHECK-NEXT: nn.mul %x
// CHECK-NEXT: nn.div
func.func @only_exact_reciprocals(%x: !nn.tensor<2xf32>) -> !nn.tensor<2xf32> {
  %eight = nn.constant <f32 = [8.0]>
  %three = nn.constant <f32 = [3.0]>
  %a = nn.div %x, %eight : tensor<2xf32>
  %y = nn.div %a, %three : tensor<2xf32>
  func.return %y : !nn.tensor<2xf32>
}

// -----

// CHECK-LABEL: @casts_that_lose_nothing(
// CHECK-NEXT: func.return %x
func.func @casts_that_lose_nothing(%x: !nn.tensor<2xi8>) -> !nn.tensor<2xi8> {
  %a = nn.cast %x <to=dtype("f32")> : tensor<2xf32>
  %b = nn.cast %a <to=dtype("i8")> : tensor<2xi8>
  %c = nn.bitcast %b <to=dtype("ui8")> : tensor<2xui8>
  %y = nn.bitcast %c <to=dtype("i8")> : tensor<2xi8>
  func.return %y : !nn.tensor<2xi8>
}

// -----

// The first pair rounds, and the second saturates where one cast would wrap around.
// CHECK-LABEL: @casts_that_stay(
// CHECK-NEXT: nn.cast %x
// CHECK-NEXT: nn.cast %half
// CHECK-NEXT: nn.cast %i
// CHECK-NEXT: nn.cast %real
func.func @casts_that_stay(%x: !nn.tensor<2xf32>, %i: !nn.tensor<2xi16>) -> (!nn.tensor<2xf32>, !nn.tensor<2xi8>) {
  %half = nn.cast %x <to=dtype("f16")> : tensor<2xf16>
  %y = nn.cast %half <to=dtype("f32")> : tensor<2xf32>
  %real = nn.cast %i <to=dtype("f32")> : tensor<2xf32>
  %z = nn.cast %real <to=dtype("i8")> : tensor<2xi8>
  func.return %y, %z : !nn.tensor<2xf32>, !nn.tensor<2xi8>
}

// -----

// CHECK-LABEL: @sinks_broadcast(
// CHECK-NEXT: nn.exp %x : tensor<3xf32>
// CHECK-NEXT: nn.broadcast
func.func @sinks_broadcast(%x: !nn.tensor<3xf32>) -> !nn.tensor<100x3xf32> {
  %a = nn.broadcast %x <shape=[100, 3]> : tensor<100x3xf32>
  %y = nn.exp %a : tensor<100x3xf32>
  func.return %y : !nn.tensor<100x3xf32>
}

// -----

// The pad of a quantised tensor is its zero point, which becomes the convolution's own zero.
// CHECK-LABEL: @sinks_pad(
// CHECK-NOT: nn.pad
// CHECK: pads={{\[\[}}1, 1]]>
func.func @sinks_pad(%x: !nn.tensor<1x4x2xi8>, %w: !nn.tensor<3x2x2xi16>) -> !nn.tensor<1x4x2xi16> {
  %stored = nn.constant <i8 = [5]>
  %zero_point = nn.constant <i16 = [5]>
  %a = nn.pad %x, %stored <pads=[[0, 0], [1, 1], [0, 0]]> : tensor<1x6x2xi8>
  %b = nn.cast %a <to=dtype("i16")> : tensor<1x6x2xi16>
  %c = nn.sub %b, %zero_point : tensor<1x6x2xi16>
  %y = nn.conv %c, %w <strides=[1], dilations=[1], pads=[[0, 0]]> : tensor<1x4x2xi16>
  func.return %y : !nn.tensor<1x4x2xi16>
}

// -----

// CHECK-LABEL: @sinks_reshape(
// CHECK: nn.add %x, %bias : tensor<6x2xf32>
// CHECK-NEXT: nn.reshape
func.func @sinks_reshape(%x: !nn.tensor<6x2xf32>) -> !nn.tensor<2x3x2xf32> {
  %bias = nn.constant <2xf32 = [1.0, 2.0]>
  %a = nn.reshape %x <shape=[2, 3, 2]> : tensor<2x3x2xf32>
  %y = nn.add %a, %bias : tensor<2x3x2xf32>
  func.return %y : !nn.tensor<2x3x2xf32>
}
