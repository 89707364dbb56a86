// RUN: lowerdeck-opt %s --split-input-file -p simplify | filecheck %s

// CHECK-LABEL: @round_trips(
// CHECK-NEXT: func.return %x
func.func @round_trips(%x: !nn.tensor<{n}x3x4xf32>) -> !nn.tensor<{n}x3x4xf32> {
  %a = nn.transpose %x <perm=[1, 2, 0]> : tensor<3x4x{n}xf32>
  %b = nn.transpose %a <perm=[2, 0, 1]> : tensor<{n}x3x4xf32>
  %c = nn.reshape %b <shape=[n, 12]> : tensor<{n}x12xf32>
  %y = nn.reshape %c <shape=[n, 3, 4]> : tensor<{n}x3x4xf32>
  func.return %y : !nn.tensor<{n}x3x4xf32>
}

// -----

// CHECK-LABEL: @moves_only_unit_axes(
// CHECK-NEXT: nn.reshape %x <shape=[1, 8, 1]>
func.func @moves_only_unit_axes(%x: !nn.tensor<1x1x8xf32>) -> !nn.tensor<1x8x1xf32> {
  %y = nn.transpose %x <perm=[0, 2, 1]> : tensor<1x8x1xf32>
  func.return %y : !nn.tensor<1x8x1xf32>
}

// -----

// CHECK-LABEL: @broadcasts(
// CHECK-NEXT: nn.broadcast %x <shape=[4, 2, 3]>
func.func @broadcasts(%x: !nn.tensor<3xf32>) -> !nn.tensor<4x2x3xf32> {
  %a = nn.broadcast %x <shape=[2, 3]> : tensor<2x3xf32>
  %y = nn.broadcast %a <shape=[4, 2, 3]> : tensor<4x2x3xf32>
  func.return %y : !nn.tensor<4x2x3xf32>
}

// -----

// CHECK-LABEL: @slices(
// CHECK-NEXT: nn.slice %x <starts=[15], steps=[-6], shape=[3]>
func.func @slices(%x: !nn.tensor<20xf32>) -> !nn.tensor<3xf32> {
  %a = nn.slice %x <starts=[1], steps=[2], shape=[9]> : tensor<9xf32>
  %y = nn.slice %a <starts=[7], steps=[-3], shape=[3]> : tensor<3xf32>
  func.return %y : !nn.tensor<3xf32>
}

// -----

// CHECK-LABEL: @slice_of_one_piece(
// CHECK-NEXT: nn.slice %z <starts=[1], steps=[1], shape=[3]>
func.func @slice_of_one_piece(%x: !nn.tensor<4xf32>, %z: !nn.tensor<5xf32>) -> !nn.tensor<3xf32> {
  %a = nn.concat %x, %z <axis=0> : tensor<9xf32>
  %y = nn.slice %a <starts=[5], steps=[1], shape=[3]> : tensor<3xf32>
  func.return %y : !nn.tensor<3xf32>
}

// -----

// CHECK-LABEL: @nested_concats(
// CHECK-NEXT: nn.concat %x, %z, %x
func.func @nested_concats(%x: !nn.tensor<4xf32>, %z: !nn.tensor<5xf32>, %empty: !nn.tensor<0xf32>) -> !nn.tensor<13xf32> {
  %a = nn.concat %x, %z <axis=0> : tensor<9xf32>
  %y = nn.concat %a, %empty, %x <axis=0> : tensor<13xf32>
  func.return %y : !nn.tensor<13xf32>
}

// -----

// CHECK-LABEL: @rejoined_slices(
// CHECK-NEXT: func.return %x
func.func @rejoined_slices(%x: !nn.tensor<5xf32>) -> !nn.tensor<5xf32> {
  %a = nn.slice %x <starts=[0], steps=[1], shape=[2]> : tensor<2xf32>
  %b = nn.slice %x <starts=[2], steps=[1], shape=[3]> : tensor<3xf32>
  %y = nn.concat %a, %b <axis=0> : tensor<5xf32>
  func.return %y : !nn.tensor<5xf32>
}

// -----

// CHECK-LABEL: @pads(
// CHECK-NEXT: nn.pad %x, %v <pads={{\[\[}}3, 3]]>
// CHECK-NEXT: nn.slice %x <starts=[1], steps=[1], shape=[2]>
func.func @pads(%x: !nn.tensor<5xf32>, %v: !nn.tensor<f32>) -> (!nn.tensor<11xf32>, !nn.tensor<2xf32>) {
  %a = nn.pad %x, %v <pads=[[1, 0]]> : tensor<6xf32>
  %y = nn.pad %a, %v <pads=[[2, 3]]> : tensor<11xf32>
  %z = nn.pad %x, %v <pads=[[-1, -2]]> : tensor<2xf32>
  func.return %y, %z : !nn.tensor<11xf32>, !nn.tensor<2xf32>
}

// -----

// CHECK-LABEL: @pad_into_conv(
// CHECK-NEXT: nn.conv %x, %w <strides=[1], dilations=[1], pads={{\[\[}}2, 2]]>
func.func @pad_into_conv(%x: !nn.tensor<1x5x2xf32>, %w: !nn.tensor<3x2x4xf32>) -> !nn.tensor<1x7x4xf32> {
  %zero = nn.constant <f32 = [0.0]>
  %a = nn.pad %x, %zero <pads=[[0, 0], [1, 2], [0, 0]]> : tensor<1x8x2xf32>
  %y = nn.conv %a, %w <strides=[1], dilations=[1], pads=[[1, 0]]> : tensor<1x7x4xf32>
  func.return %y : !nn.tensor<1x7x4xf32>
}

// -----

// A zero can win a maximum, which a pool's own padding never does.
// CHECK-LABEL: @pad_into_max_pool(
// CHECK: nn.pad %x, %zero
// CHECK-NEXT: nn.pool %a
// CHECK-NEXT: nn.pool %x <kind="max", window=[3], strides=[1], dilations=[1], pads={{\[\[}}1, 1]]>
func.func @pad_into_max_pool(%x: !nn.tensor<1x5x2xf32>) -> (!nn.tensor<1x5x2xf32>, !nn.tensor<1x5x2xf32>) {
  %zero = nn.constant <f32 = [0.0]>
  %low = nn.constant <f32 = [float("-inf")]>
  %a = nn.pad %x, %zero <pads=[[0, 0], [1, 1], [0, 0]]> : tensor<1x7x2xf32>
  %y = nn.pool %a <kind="max", window=[3], strides=[1], dilations=[1], pads=[[0, 0]]> : tensor<1x5x2xf32>
  %b = nn.pad %x, %low <pads=[[0, 0], [1, 1], [0, 0]]> : tensor<1x7x2xf32>
  %z = nn.pool %b <kind="max", window=[3], strides=[1], dilations=[1], pads=[[0, 0]]> : tensor<1x5x2xf32>
  func.return %y, %z : !nn.tensor<1x5x2xf32>, !nn.tensor<1x5x2xf32>
}

// -----

// CHECK-LABEL: @strided_gather(
// CHECK-NEXT: nn.slice %x <starts=[5], steps=[-2], shape=[3]>
func.func @strided_gather(%x: !nn.tensor<6xf32>) -> !nn.tensor<3xf32> {
  %i = nn.constant <3xi64 = [-1, 3, 1]>
  %y = nn.gather %x, %i <axis=0> : tensor<3xf32>
  func.return %y : !nn.tensor<3xf32>
}

// -----

// CHECK-LABEL: @nearest_resize(
// CHECK-NEXT: nn.reshape %x <shape=[3, 1, 8]>
// CHECK-NEXT: <shape=[3, 2, 8]>
// CHECK-NEXT: <shape=[6, 8]>
func.func @nearest_resize(%x: !nn.tensor<3x8xf32>) -> !nn.tensor<6x8xf32> {
  %i = nn.constant <6xi64 = [0, 0, 1, 1, 2, 2]>
  %y = nn.gather %x, %i <axis=0> : tensor<6x8xf32>
  func.return %y : !nn.tensor<6x8xf32>
}

// -----

// CHECK-LABEL: @gather_that_faults(
// CHECK: nn.gather
func.func @gather_that_faults(%x: !nn.tensor<3xf32>) -> !nn.tensor<2xf32> {
  %i = nn.constant <2xi64 = [2, 3]>
  %y = nn.gather %x, %i <axis=0> : tensor<2xf32>
  func.return %y : !nn.tensor<2xf32>
}

// -----

// CHECK-LABEL: @trivial_reductions(
// CHECK-NEXT: nn.slice %x <starts=[0, 0, 0], steps=[1, 2, 1], shape=[1, 3, 2]>
func.func @trivial_reductions(%x: !nn.tensor<1x6x2xf32>) -> !nn.tensor<1x3x2xf32> {
  %a = nn.reduce %x <kind="max", axes=[0]> : tensor<1x6x2xf32>
  %y = nn.pool %a <kind="max", window=[1], strides=[2], dilations=[1], pads=[[0, 0]]> : tensor<1x3x2xf32>
  func.return %y : !nn.tensor<1x3x2xf32>
}

// -----

// CHECK-LABEL: @classifier(
// CHECK-NEXT: <6x1xf32 = [0.0, 2.0, 4.0, 1.0, 3.0, 5.0]>
// CHECK-NEXT: nn.reshape %x
// CHECK-NEXT: nn.matmul
func.func @classifier(%x: !nn.tensor<{n}x2x3xf32>) -> !nn.tensor<{n}x1xf32> {
  %w = nn.constant <6x1xf32 = [0.0, 1.0, 2.0, 3.0, 4.0, 5.0]>
  %a = nn.transpose %x <perm=[0, 2, 1]> : tensor<{n}x3x2xf32>
  %b = nn.reshape %a <shape=[n, 6]> : tensor<{n}x6xf32>
  %y = nn.matmul %b, %w : tensor<{n}x1xf32>
  func.return %y : !nn.tensor<{n}x1xf32>
}

// -----

// CHECK-LABEL: @whole_rows(
// CHECK: %[[ROWS:.*]] = nn.reshape %i <shape=[5]>
// CHECK: nn.scatter %x, %u, %[[ROWS]] <axis=0, combine="add">
func.func @whole_rows(%x: !nn.tensor<4x8xf32>, %u: !nn.tensor<5x8xf32>, %i: !nn.tensor<5x1xi64>) -> !nn.tensor<4x8xf32> {
  %rows = nn.broadcast %i <shape=[5, 8]> : tensor<5x8xi64>
  %columns = nn.iota <count=8> : tensor<8xi64>
  %y = nn.scatter %x, %u, %rows, %columns <axis=0, combine="add"> : tensor<4x8xf32>
  func.return %y : !nn.tensor<4x8xf32>
}
