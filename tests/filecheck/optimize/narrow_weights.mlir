// RUN: lowerdeck-opt %s --split-input-file -p 'simplify,narrow-weights' | filecheck %s

// A product decodes blocks as it reads them.
// CHECK-LABEL: @product(
// CHECK: nn.dequantize_blocks
func.func @product(%x: !nn.tensor<3x4xf32>) -> !nn.tensor<3x2xf32> {
  %codes = nn.constant <2x4xui8 = [128, 129, 130, 131, 0, 1, 2, 3]>
  %scales = nn.constant <2x1xf32 = [0.5, 1.0]>
  %w = nn.dequantize_blocks %codes, %scales <bits=8, block=4> : tensor<2x4xf32>
  %t = nn.transpose %w <perm=[1, 0]> : tensor<4x2xf32>
  %y = nn.matmul %x, %t : tensor<3x2xf32>
  func.return %y : !nn.tensor<3x2xf32>
}

// -----

// A sum would have to expand them in every call.
// CHECK-LABEL: @sum(
// CHECK-NEXT: nn.constant <2x4xf32 = [0.0, 0.5, 1.0, 1.5, -128.0, -127.0, -126.0, -125.0]>
func.func @sum(%x: !nn.tensor<2x4xf32>) -> !nn.tensor<2x4xf32> {
  %codes = nn.constant <2x4xui8 = [128, 129, 130, 131, 0, 1, 2, 3]>
  %scales = nn.constant <2x1xf32 = [0.5, 1.0]>
  %w = nn.dequantize_blocks %codes, %scales <bits=8, block=4> : tensor<2x4xf32>
  %y = nn.add %x, %w : tensor<2x4xf32>
  func.return %y : !nn.tensor<2x4xf32>
}

// -----

// The whole numbers up to 255 have 8 bits, as bfloat16 does.
// CHECK-LABEL: @exact(
// CHECK: %[[NARROW:.*]] = nn.constant <256x256xbf16
// CHECK-NEXT: nn.cast %[[NARROW]]
func.func @exact(%x: !nn.tensor<1x256xf32>) -> !nn.tensor<1x256xf32> {
  %count = nn.iota <count=65536> : tensor<65536xi64>
  %base = nn.constant <i64 = [251]>
  %whole = nn.mod %count, %base : tensor<65536xi64>
  %flat = nn.cast %whole <to=dtype("f32")> : tensor<65536xf32>
  %w = nn.reshape %flat <shape=[256, 256]> : tensor<256x256xf32>
  %y = nn.matmul %x, %w : tensor<1x256xf32>
  func.return %y : !nn.tensor<1x256xf32>
}
