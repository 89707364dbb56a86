// RUN: lowerdeck-opt %s --split-input-file -p fold-batch-norm | filecheck %s

// CHECK-LABEL: @after_conv(
// CHECK-NEXT: <1x1x2xf32 = [2.0, 1.5]>
// CHECK-NEXT: nn.conv %x
// CHECK-NEXT: <2xf32 = [8.0, 19.0]>
// CHECK-NEXT: nn.add
// CHECK-NEXT: func.return
func.func @after_conv(%x: !nn.tensor<1x4x1xf32>) -> !nn.tensor<1x4x2xf32> {
  %w = nn.constant <1x1x2xf32 = [1.0, 3.0]>
  %mean = nn.constant <2xf32 = [1.0, 2.0]>
  %deviation = nn.constant <2xf32 = [0.5, 2.0]>
  %beta = nn.constant <1x1x2xf32 = [10.0, 20.0]>
  %a = nn.conv %x, %w <strides=[1], dilations=[1], pads=[[0, 0]]> : tensor<1x4x2xf32>
  %b = nn.sub %a, %mean : tensor<1x4x2xf32>
  %c = nn.div %b, %deviation : tensor<1x4x2xf32>
  %y = nn.add %c, %beta : tensor<1x4x2xf32>
  func.return %y : !nn.tensor<1x4x2xf32>
}

// -----

// CHECK-LABEL: @before_matmul(
// CHECK-NEXT: <2x1xf32 = [2.0, 1.5]>
// CHECK-NEXT: nn.matmul %x
// CHECK-NEXT: func.return
func.func @before_matmul(%x: !nn.tensor<4x2xf32>) -> !nn.tensor<4x1xf32> {
  %w = nn.constant <2x1xf32 = [1.0, 3.0]>
  %scale = nn.constant <2xf32 = [2.0, 0.5]>
  %a = nn.mul %x, %scale : tensor<4x2xf32>
  %y = nn.matmul %a, %w : tensor<4x1xf32>
  func.return %y : !nn.tensor<4x1xf32>
}

// -----

// CHECK-LABEL: @shift_before_stays(
// CHECK: %a = nn.add %x, %two
// CHECK-NEXT: <3x1x1xf32 = [2.0, 4.0, 6.0]>
// CHECK-NEXT: nn.conv %a
func.func @shift_before_stays(%x: !nn.tensor<1x4x1xf32>) -> !nn.tensor<1x2x1xf32> {
  %w = nn.constant <3x1x1xf32 = [1.0, 2.0, 3.0]>
  %two = nn.constant <f32 = [2.0]>
  %a = nn.add %x, %two : tensor<1x4x1xf32>
  %b = nn.mul %a, %two : tensor<1x4x1xf32>
  %y = nn.conv %b, %w <strides=[1], dilations=[1], pads=[[0, 0]]> : tensor<1x2x1xf32>
  func.return %y : !nn.tensor<1x2x1xf32>
}

// -----

// CHECK-LABEL: @shift_that_cancels(
// CHECK: <1x1xf32 = [0.1]>
// CHECK-NEXT: nn.matmul %x
// CHECK-NEXT: [-100000.0]
// CHECK-NEXT: nn.add
// CHECK-NEXT: %y = nn.mul
func.func @shift_that_cancels(%x: !nn.tensor<4x1xf32>) -> !nn.tensor<4x1xf32> {
  %w = nn.constant <1x1xf32 = [0.1]>
  %mean = nn.constant <f32 = [100000.0]>
  %scale = nn.constant <f32 = [0.0001]>
  %a = nn.matmul %x, %w : tensor<4x1xf32>
  %b = nn.sub %a, %mean : tensor<4x1xf32>
  %y = nn.mul %b, %scale : tensor<4x1xf32>
  func.return %y : !nn.tensor<4x1xf32>
}

// -----

// CHECK-LABEL: @weight_would_vanish(
// CHECK: nn.matmul %x, %w
// CHECK-NEXT: nn.mul
func.func @weight_would_vanish(%x: !nn.tensor<4x1xf32>) -> !nn.tensor<4x1xf32> {
  %w = nn.constant <1x1xf32 = [1e-30]>
  %a = nn.matmul %x, %w : tensor<4x1xf32>
  %y = nn.mul %a, %w : tensor<4x1xf32>
  func.return %y : !nn.tensor<4x1xf32>
}

// -----

// CHECK-LABEL: @not_per_channel(
// CHECK: nn.matmul %x, %w
// CHECK-NEXT: nn.mul
func.func @not_per_channel(%x: !nn.tensor<2x1xf32>) -> !nn.tensor<2x2xf32> {
  %w = nn.constant <1x2xf32 = [1.0, 3.0]>
  %rows = nn.constant <2x1xf32 = [2.0, 5.0]>
  %a = nn.matmul %x, %w : tensor<2x2xf32>
  %y = nn.mul %a, %rows : tensor<2x2xf32>
  func.return %y : !nn.tensor<2x2xf32>
}
