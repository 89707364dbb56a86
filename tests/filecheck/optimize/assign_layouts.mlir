// RUN: lowerdeck-opt %s --split-input-file -p assign-layouts | filecheck %s

// CHECK-LABEL: @elementwise(
// CHECK-NEXT: <1x1x1x2xf32 = [1.0, 2.0]>
// CHECK-NEXT: nn.add %x
// CHECK-NEXT: nn.max
// CHECK-NEXT: func.return
func.func @elementwise(%x: !nn.tensor<{n}x5x6x2xf32>, %skip: !nn.tensor<{n}x5x6x2xf32>) -> !nn.tensor<{n}x5x6x2xf32> {
  %bias = nn.constant <2x1x1xf32 = [1.0, 2.0]>
  %a = nn.transpose %x <perm=[0, 3, 1, 2]> : tensor<{n}x2x5x6xf32>
  %s = nn.transpose %skip <perm=[0, 3, 1, 2]> : tensor<{n}x2x5x6xf32>
  %b = nn.add %a, %bias : tensor<{n}x2x5x6xf32>
  %c = nn.max %b, %s : tensor<{n}x2x5x6xf32>
  %y = nn.transpose %c <perm=[0, 2, 3, 1]> : tensor<{n}x5x6x2xf32>
  func.return %y : !nn.tensor<{n}x5x6x2xf32>
}

// -----

// CHECK-LABEL: @axes_follow(
// CHECK-NEXT: nn.slice %x <starts=[0, 0, 2, 1], steps=[1, 1, 1, 1], shape=[1, 5, 4, 3]>
// CHECK-NEXT: <pads={{\[\[}}0, 0], [1, 1], [0, 2], [0, 0]]>
// CHECK-NEXT: <axis=3>
// CHECK-NEXT: <axis=3>
// CHECK-NEXT: <kind="add", axes=[1]>
// CHECK-NEXT: func.return
func.func @axes_follow(%x: !nn.tensor<1x5x6x4xf32>, %v: !nn.tensor<f32>) -> !nn.tensor<1x1x6x6xf32> {
  %a = nn.transpose %x <perm=[0, 3, 1, 2]> : tensor<1x4x5x6xf32>
  %b = nn.slice %a <starts=[0, 1, 0, 2], steps=[1, 1, 1, 1], shape=[1, 3, 5, 4]> : tensor<1x3x5x4xf32>
  %c = nn.pad %b, %v <pads=[[0, 0], [0, 0], [1, 1], [0, 2]]> : tensor<1x3x7x6xf32>
  %d = nn.concat %c, %c <axis=1> : tensor<1x6x7x6xf32>
  %e = nn.softmax %d <axis=1> : tensor<1x6x7x6xf32>
  %f = nn.reduce %e <kind="add", axes=[2]> : tensor<1x6x1x6xf32>
  %y = nn.transpose %f <perm=[0, 2, 3, 1]> : tensor<1x1x6x6xf32>
  func.return %y : !nn.tensor<1x1x6x6xf32>
}

// -----

// What is left only swaps the two channel axes.
// CHECK-LABEL: @channel_shuffle(
// CHECK-NEXT: nn.reshape %x <shape=[1, 4, 5, 2, 3]>
// CHECK-NEXT: <perm=[0, 1, 2, 4, 3]>
// CHECK-NEXT: <shape=[1, 4, 5, 6]>
// CHECK-NEXT: func.return
func.func @channel_shuffle(%x: !nn.tensor<1x4x5x6xf32>) -> !nn.tensor<1x4x5x6xf32> {
  %a = nn.transpose %x <perm=[0, 3, 1, 2]> : tensor<1x6x4x5xf32>
  %b = nn.reshape %a <shape=[1, 2, 3, 4, 5]> : tensor<1x2x3x4x5xf32>
  %c = nn.transpose %b <perm=[0, 2, 1, 3, 4]> : tensor<1x3x2x4x5xf32>
  %d = nn.reshape %c <shape=[1, 6, 4, 5]> : tensor<1x6x4x5xf32>
  %y = nn.transpose %d <perm=[0, 2, 3, 1]> : tensor<1x4x5x6xf32>
  func.return %y : !nn.tensor<1x4x5x6xf32>
}

// -----

// CHECK-LABEL: @depth_to_space(
// CHECK-NEXT: nn.reshape %x <shape=[1, 4, 5, 2, 2, 3]>
// CHECK-NEXT: <perm=[0, 1, 3, 2, 4, 5]>
// CHECK-NEXT: <shape=[1, 8, 10, 3]>
// CHECK-NEXT: func.return
func.func @depth_to_space(%x: !nn.tensor<1x4x5x12xf32>) -> !nn.tensor<1x8x10x3xf32> {
  %a = nn.transpose %x <perm=[0, 3, 1, 2]> : tensor<1x12x4x5xf32>
  %b = nn.reshape %a <shape=[1, 2, 2, 3, 4, 5]> : tensor<1x2x2x3x4x5xf32>
  %c = nn.transpose %b <perm=[0, 3, 4, 1, 5, 2]> : tensor<1x3x4x2x5x2xf32>
  %d = nn.reshape %c <shape=[1, 3, 8, 10]> : tensor<1x3x8x10xf32>
  %y = nn.transpose %d <perm=[0, 2, 3, 1]> : tensor<1x8x10x3xf32>
  func.return %y : !nn.tensor<1x8x10x3xf32>
}

// -----

// CHECK-LABEL: @space_to_depth(
// CHECK-NEXT: nn.reshape %x <shape=[1, 2, 2, 3, 2, 3]>
// CHECK-NEXT: <perm=[0, 1, 3, 2, 4, 5]>
// CHECK-NEXT: <shape=[1, 2, 3, 12]>
// CHECK-NEXT: func.return
func.func @space_to_depth(%x: !nn.tensor<1x4x6x3xf32>) -> !nn.tensor<1x2x3x12xf32> {
  %a = nn.transpose %x <perm=[0, 3, 1, 2]> : tensor<1x3x4x6xf32>
  %b = nn.reshape %a <shape=[1, 3, 2, 2, 3, 2]> : tensor<1x3x2x2x3x2xf32>
  %c = nn.transpose %b <perm=[0, 3, 5, 1, 2, 4]> : tensor<1x2x2x3x2x3xf32>
  %d = nn.reshape %c <shape=[1, 12, 2, 3]> : tensor<1x12x2x3xf32>
  %y = nn.transpose %d <perm=[0, 2, 3, 1]> : tensor<1x2x3x12xf32>
  func.return %y : !nn.tensor<1x2x3x12xf32>
}

// -----

// CHECK-LABEL: @nearest_resize(
// CHECK-NEXT: nn.reshape %x <shape=[1, h, 1, 5, 1, 3]>
// CHECK-NEXT: <shape=[1, h, 2, 5, 2, 3]>
// CHECK-NEXT: <shape=[1, h * 2, 10, 3]>
// CHECK-NEXT: func.return
func.func @nearest_resize(%x: !nn.tensor<1x{h}x5x3xf32>) -> !nn.tensor<1x{h * 2}x10x3xf32> {
  %a = nn.transpose %x <perm=[0, 3, 1, 2]> : tensor<1x3x{h}x5xf32>
  %b = nn.reshape %a <shape=[1, 3, h, 1, 5, 1]> : tensor<1x3x{h}x1x5x1xf32>
  %c = nn.broadcast %b <shape=[1, 3, h, 2, 5, 2]> : tensor<1x3x{h}x2x5x2xf32>
  %d = nn.reshape %c <shape=[1, 3, 2 * h, 10]> : tensor<1x3x{h * 2}x10xf32>
  %y = nn.transpose %d <perm=[0, 2, 3, 1]> : tensor<1x{h * 2}x10x3xf32>
  func.return %y : !nn.tensor<1x{h * 2}x10x3xf32>
}

// -----

// CHECK-LABEL: @gather(
// CHECK-NEXT: nn.gather %x, %rows <axis=1>
// CHECK-NEXT: func.return
func.func @gather(%x: !nn.tensor<1x4x5x3xf32>, %rows: !nn.tensor<7xi64>) -> !nn.tensor<1x7x5x3xf32> {
  %a = nn.transpose %x <perm=[0, 3, 1, 2]> : tensor<1x3x4x5xf32>
  %b = nn.gather %a, %rows <axis=2> : tensor<1x3x7x5xf32>
  %y = nn.transpose %b <perm=[0, 2, 3, 1]> : tensor<1x7x5x3xf32>
  func.return %y : !nn.tensor<1x7x5x3xf32>
}

// -----

// The transpose goes where there are fewest elements: after a reduction, and before a broadcast.
// CHECK-LABEL: @smallest_place(
// CHECK-NEXT: nn.reduce %x
// CHECK-NEXT: nn.transpose
// CHECK-NEXT: nn.transpose %z
// CHECK-NEXT: nn.broadcast
func.func @smallest_place(%x: !nn.tensor<4x5x6xf32>, %z: !nn.tensor<4x1x6xf32>) -> (!nn.tensor<6x1x4xf32>, !nn.tensor<6x5x4xf32>) {
  %a = nn.transpose %x <perm=[2, 1, 0]> : tensor<6x5x4xf32>
  %y = nn.reduce %a <kind="max", axes=[1]> : tensor<6x1x4xf32>
  %b = nn.broadcast %z <shape=[4, 5, 6]> : tensor<4x5x6xf32>
  %w = nn.transpose %b <perm=[2, 1, 0]> : tensor<6x5x4xf32>
  func.return %y, %w : !nn.tensor<6x1x4xf32>, !nn.tensor<6x5x4xf32>
}

// -----

// CHECK-LABEL: @output_stays_an_epilogue(
// CHECK-NEXT: nn.sigmoid %x
// CHECK-NEXT: nn.mul %x
// CHECK-NEXT: nn.transpose
// CHECK-NEXT: func.return
func.func @output_stays_an_epilogue(%x: !nn.tensor<1x4x5x3xf32>) -> !nn.tensor<1x3x4x5xf32> {
  %a = nn.transpose %x <perm=[0, 3, 1, 2]> : tensor<1x3x4x5xf32>
  %s = nn.sigmoid %a : tensor<1x3x4x5xf32>
  %y = nn.mul %a, %s : tensor<1x3x4x5xf32>
  func.return %y : !nn.tensor<1x3x4x5xf32>
}
