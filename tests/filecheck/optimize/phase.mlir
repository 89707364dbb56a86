// RUN: lowerdeck-opt %s --split-input-file -p optimize | filecheck %s

// As the ONNX importer writes two layers with a batch normalisation and a skip connection.
// CHECK-LABEL: @main(
// CHECK: nn.transpose %image
// CHECK-NEXT: <1x1x2x2xf32 = [2.0, 6.0, 6.0, 12.0]>
// CHECK-NEXT: nn.conv
// CHECK-NEXT: nn.max
// CHECK-NEXT: pads={{\[\[}}1, 0], [1, 0]]>
// CHECK-NEXT: nn.add
// CHECK-NEXT: nn.transpose
// CHECK-NEXT: func.return
func.func @main(%image: !nn.tensor<1x2x6x6xf32>) -> !nn.tensor<1x2x6x6xf32> {
  %w = nn.constant <1x1x2x2xf32 = [1.0, 2.0, 3.0, 4.0]>
  %scale = nn.constant <2x1x1xf32 = [2.0, 3.0]>
  %zero = nn.constant <f32 = [0.0]>
  %a = nn.transpose %image <perm=[0, 2, 3, 1]> : tensor<1x6x6x2xf32>
  %b = nn.conv %a, %w <strides=[1, 1], dilations=[1, 1], pads=[[0, 0], [0, 0]]> : tensor<1x6x6x2xf32>
  %c = nn.transpose %b <perm=[0, 3, 1, 2]> : tensor<1x2x6x6xf32>
  %d = nn.mul %c, %scale : tensor<1x2x6x6xf32>
  %e = nn.max %d, %zero : tensor<1x2x6x6xf32>
  %again = nn.max %d, %zero : tensor<1x2x6x6xf32>
  %f = nn.pad %e, %zero <pads=[[0, 0], [0, 0], [1, 0], [1, 0]]> : tensor<1x2x7x7xf32>
  %g = nn.transpose %f <perm=[0, 2, 3, 1]> : tensor<1x7x7x2xf32>
  %h = nn.pool %g <kind="sum", window=[2, 2], strides=[1, 1], dilations=[1, 1], pads=[[0, 0], [0, 0]]> : tensor<1x6x6x2xf32>
  %i = nn.transpose %h <perm=[0, 3, 1, 2]> : tensor<1x2x6x6xf32>
  %y = nn.add %i, %again : tensor<1x2x6x6xf32>
  func.return %y : !nn.tensor<1x2x6x6xf32>
}
