// RUN: lowerdeck-opt %s --split-input-file -p simplify,split-taps | filecheck %s

// Each outer tap meets two of the six pixels.
// CHECK-LABEL: @small(
// CHECK: nn.conv {{.*}} : tensor<1x2x1xf32>
// CHECK: nn.pad {{.*}}[4, 0]
// CHECK: nn.conv {{.*}} : tensor<1x6x1xf32>
// CHECK: nn.conv {{.*}} : tensor<1x2x1xf32>
// CHECK: nn.pad {{.*}}[0, 4]
func.func @small(%x: !nn.tensor<1x6x128xf32>) -> !nn.tensor<1x6x1xf32> {
  %one = nn.constant <f32 = [1.0]>
  %w = nn.broadcast %one <shape=[3, 128, 1]> : tensor<3x128x1xf32>
  %y = nn.conv %x, %w <strides=[1], dilations=[4], pads=[[4, 4]]> : tensor<1x6x1xf32>
  func.return %y : !nn.tensor<1x6x1xf32>
}

// -----

// CHECK-LABEL: @large(
// CHECK: nn.conv {{.*}}dilations=[4]
// CHECK-NEXT: func.return
func.func @large(%x: !nn.tensor<1x60x128xf32>) -> !nn.tensor<1x60x1xf32> {
  %one = nn.constant <f32 = [1.0]>
  %w = nn.broadcast %one <shape=[3, 128, 1]> : tensor<3x128x1xf32>
  %y = nn.conv %x, %w <strides=[1], dilations=[4], pads=[[4, 4]]> : tensor<1x60x1xf32>
  func.return %y : !nn.tensor<1x60x1xf32>
}

// -----

// Two outputs of three taps are six channels, of which each tap takes two, one pixel further on.
// CHECK-LABEL: @few_outputs(
// CHECK: nn.conv {{.*}} : tensor<1x2000x6xf32>
// CHECK: %[[ALL:.*]] = nn.pad {{.*}} : tensor<1x2002x6xf32>
// CHECK-NEXT: nn.slice %[[ALL]] <starts=[0, 0, 0]
// CHECK-NEXT: nn.slice %[[ALL]] <starts=[0, 1, 2]
// CHECK-NEXT: nn.slice %[[ALL]] <starts=[0, 2, 4]
func.func @few_outputs(%x: !nn.tensor<1x2000x16xf32>) -> !nn.tensor<1x2000x2xf32> {
  %one = nn.constant <f32 = [1.0]>
  %w = nn.broadcast %one <shape=[3, 16, 2]> : tensor<3x16x2xf32>
  %y = nn.conv %x, %w <strides=[1], dilations=[1], pads=[[1, 1]]> : tensor<1x2000x2xf32>
  func.return %y : !nn.tensor<1x2000x2xf32>
}

// -----

// CHECK-LABEL: @many_outputs(
// CHECK: nn.conv {{.*}} : tensor<1x2000x11xf32>
// CHECK-NEXT: func.return
func.func @many_outputs(%x: !nn.tensor<1x2000x16xf32>) -> !nn.tensor<1x2000x11xf32> {
  %one = nn.constant <f32 = [1.0]>
  %w = nn.broadcast %one <shape=[3, 16, 11]> : tensor<3x16x11xf32>
  %y = nn.conv %x, %w <strides=[1], dilations=[1], pads=[[1, 1]]> : tensor<1x2000x11xf32>
  func.return %y : !nn.tensor<1x2000x11xf32>
}
