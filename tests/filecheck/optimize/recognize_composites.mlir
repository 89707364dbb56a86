// RUN: lowerdeck-opt %s --split-input-file -p recognize-composites | filecheck %s

// CHECK-LABEL: @layer_norm(
// CHECK-NEXT: nn.normalize %x <axes=[1], epsilon=0.25>
// CHECK-NEXT: func.return
func.func @layer_norm(%x: !nn.tensor<{n}x3xf32>) -> !nn.tensor<{n}x3xf32> {
  %three = nn.constant <f32 = [3.0]>
  %epsilon = nn.constant <f32 = [0.25]>
  %sum = nn.reduce %x <kind="add", axes=[1]> : tensor<{n}x1xf32>
  %mean = nn.div %sum, %three : tensor<{n}x1xf32>
  %d = nn.sub %x, %mean : tensor<{n}x3xf32>
  %square = nn.mul %d, %d : tensor<{n}x3xf32>
  %total = nn.reduce %square <kind="add", axes=[1]> : tensor<{n}x1xf32>
  %variance = nn.div %total, %three : tensor<{n}x1xf32>
  %safe = nn.add %variance, %epsilon : tensor<{n}x1xf32>
  %deviation = nn.sqrt %safe : tensor<{n}x1xf32>
  %y = nn.div %d, %deviation : tensor<{n}x3xf32>
  func.return %y : !nn.tensor<{n}x3xf32>
}

// -----

// With n - 1 for the divisor it is another function.
// CHECK-LABEL: @unbiased_variance(
// CHECK-NOT: nn.normalize
func.func @unbiased_variance(%x: !nn.tensor<{n}x3xf32>) -> !nn.tensor<{n}x3xf32> {
  %three = nn.constant <f32 = [3.0]>
  %epsilon = nn.constant <f32 = [0.25]>
  %sum = nn.reduce %x <kind="add", axes=[1]> : tensor<{n}x1xf32>
  %mean = nn.div %sum, %three : tensor<{n}x1xf32>
  %d = nn.sub %x, %mean : tensor<{n}x3xf32>
  %two = nn.constant <f32 = [2.0]>
  %square = nn.mul %d, %d : tensor<{n}x3xf32>
  %total = nn.reduce %square <kind="add", axes=[1]> : tensor<{n}x1xf32>
  %variance = nn.div %total, %two : tensor<{n}x1xf32>
  %deviation = nn.sqrt %variance : tensor<{n}x1xf32>
  %y = nn.div %d, %deviation : tensor<{n}x3xf32>
  func.return %y : !nn.tensor<{n}x3xf32>
}

// -----

// CHECK-LABEL: @rms_norm(
// CHECK-NEXT: nn.normalize %x <axes=[1], epsilon=0.0, center=False>
// CHECK-NEXT: func.return
func.func @rms_norm(%x: !nn.tensor<2x4xf32>) -> !nn.tensor<2x4xf32> {
  %quarter = nn.constant <f32 = [0.25]>
  %one = nn.constant <f32 = [1.0]>
  %square = nn.mul %x, %x : tensor<2x4xf32>
  %total = nn.reduce %square <kind="add", axes=[1]> : tensor<2x1xf32>
  %mean = nn.mul %total, %quarter : tensor<2x1xf32>
  %root = nn.sqrt %mean : tensor<2x1xf32>
  %factor = nn.div %one, %root : tensor<2x1xf32>
  %y = nn.mul %factor, %x : tensor<2x4xf32>
  func.return %y : !nn.tensor<2x4xf32>
}

// -----

// CHECK-LABEL: @softmax(
// CHECK-NEXT: nn.softmax %x <axis=1>
// CHECK-NEXT: nn.softmax %x <axis=1, log=True>
// CHECK-NEXT: func.return
func.func @softmax(%x: !nn.tensor<2x4xf32>) -> (!nn.tensor<2x4xf32>, !nn.tensor<2x4xf32>) {
  %top = nn.reduce %x <kind="max", axes=[1]> : tensor<2x1xf32>
  %d = nn.sub %x, %top : tensor<2x4xf32>
  %e = nn.exp %d : tensor<2x4xf32>
  %total = nn.reduce %e <kind="add", axes=[1]> : tensor<2x1xf32>
  %y = nn.div %e, %total : tensor<2x4xf32>
  %l = nn.log %total : tensor<2x1xf32>
  %z = nn.sub %d, %l : tensor<2x4xf32>
  func.return %y, %z : !nn.tensor<2x4xf32>, !nn.tensor<2x4xf32>
}

// -----

// This one overflows to NaN, and has to go on doing so.
// CHECK-LABEL: @softmax_without_maximum(
// CHECK-NOT: nn.softmax
func.func @softmax_without_maximum(%x: !nn.tensor<2x4xf32>) -> !nn.tensor<2x4xf32> {
  %e = nn.exp %x : tensor<2x4xf32>
  %total = nn.reduce %e <kind="add", axes=[1]> : tensor<2x1xf32>
  %y = nn.div %e, %total : tensor<2x4xf32>
  func.return %y : !nn.tensor<2x4xf32>
}

// -----

// CHECK-LABEL: @silu(
// CHECK-NEXT: nn.sigmoid %x
// CHECK-NEXT: nn.mul %x
// CHECK-NEXT: func.return
func.func @silu(%x: !nn.tensor<4xf32>) -> !nn.tensor<4xf32> {
  %one = nn.constant <f32 = [1.0]>
  %n = nn.neg %x : tensor<4xf32>
  %e = nn.exp %n : tensor<4xf32>
  %d = nn.add %e, %one : tensor<4xf32>
  %y = nn.div %x, %d : tensor<4xf32>
  func.return %y : !nn.tensor<4xf32>
}

// -----

// CHECK-LABEL: @gelu(
// CHECK-NEXT: <f32 = [0.70710677]>
// CHECK-NEXT: nn.mul %x
// CHECK-NEXT: nn.erf
func.func @gelu(%x: !nn.tensor<4xf32>) -> !nn.tensor<4xf32> {
  %root = nn.constant <f32 = [1.4142135]>
  %a = nn.div %x, %root : tensor<4xf32>
  %y = nn.erf %a : tensor<4xf32>
  func.return %y : !nn.tensor<4xf32>
}

// -----

// CHECK-LABEL: @hard_swish(
// CHECK: <f32 = [0.16666667]>
// CHECK-NEXT: nn.mul %d
// CHECK-NEXT: func.return
func.func @hard_swish(%x: !nn.tensor<4xf32>) -> !nn.tensor<4xf32> {
  %zero = nn.constant <f32 = [0.0]>
  %three = nn.constant <f32 = [3.0]>
  %six = nn.constant <f32 = [6.0]>
  %a = nn.add %x, %three : tensor<4xf32>
  %b = nn.max %a, %zero : tensor<4xf32>
  %c = nn.min %b, %six : tensor<4xf32>
  %d = nn.mul %x, %c : tensor<4xf32>
  %y = nn.div %d, %six : tensor<4xf32>
  func.return %y : !nn.tensor<4xf32>
}

// -----

// CHECK-LABEL: @group_norm(
// CHECK-NEXT: %[[GROUPS:.*]] = nn.reshape %x <shape=[2, 3, 2, 5]>
// CHECK-NEXT: nn.normalize %[[GROUPS]] <axes=[2, 3], epsilon=0.25>
// CHECK-NEXT: nn.reshape
// Four groups of fifteen cut through the six channels.
// CHECK: nn.normalize {{.*}} : tensor<2x4x15xf32>
func.func @group_norm(%x: !nn.tensor<2x6x5xf32>, %z: !nn.tensor<2x6x10xf32>) -> (!nn.tensor<2x6x5xf32>, !nn.tensor<2x6x10xf32>) {
  %rows = nn.reshape %x <shape=[2, 3, 10]> : tensor<2x3x10xf32>
  %normal = nn.normalize %rows <axes=[2], epsilon=0.25> : tensor<2x3x10xf32>
  %y = nn.reshape %normal <shape=[2, 6, 5]> : tensor<2x6x5xf32>
  %cut = nn.reshape %z <shape=[2, 4, 15]> : tensor<2x4x15xf32>
  %other = nn.normalize %cut <axes=[2], epsilon=0.25> : tensor<2x4x15xf32>
  %w = nn.reshape %other <shape=[2, 6, 10]> : tensor<2x6x10xf32>
  func.return %y, %w : !nn.tensor<2x6x5xf32>, !nn.tensor<2x6x10xf32>
}
