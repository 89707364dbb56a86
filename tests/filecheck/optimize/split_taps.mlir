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
