// RUN: lowerdeck-opt %s --split-input-file -p legalize-quantization | filecheck %s

// One 64-bit multiply-add holds both roundings and the zero point. With no negative result, no sign is needed.
// CHECK-LABEL: @rectified
// CHECK-NEXT: nn.cast %x <to=dtype("i64")>
// CHECK-NEXT: <2xi64 = [1073741824, 1610612736]>
// CHECK-NEXT: nn.mul
// CHECK-NEXT: nn.constant
// CHECK-NEXT: nn.add
// CHECK-NEXT: <i64 = [31]>
// CHECK-NEXT: nn.shr
// CHECK-NEXT: <to=dtype("i32")>
// CHECK-NEXT: <2xi32 = [1, 2]>
// CHECK-NEXT: nn.shr
// CHECK-NEXT: <i32 = [-128]>
// CHECK-NEXT: nn.max
// CHECK-NEXT: <i32 = [127]>
// CHECK-NEXT: nn.min
// CHECK-NEXT: <to=dtype("i8")>
func.func @rectified(%x: !nn.tensor<4x2xi32>) -> !nn.tensor<4x2xi8> {
  %scale = nn.constant <2xf64 = [0.25, 0.1875]>
  %zero = nn.constant <i8 = [-128]>
  %y = nn.requantize %x, %scale, %zero <rounding="fixed31"> : tensor<4x2xi8>
  func.return %y : !nn.tensor<4x2xi8>
}

// -----

// A product of bytes cannot fill 32 bits, so nothing needs 64.
// CHECK-LABEL: @layer
// CHECK-NOT: i64
// CHECK: nn.shl %sums
// CHECK-NEXT: <i32 = [1610612736]>
// CHECK-NEXT: nn.mul_high
// CHECK-NOT: i64
// CHECK: func.return
func.func @layer(%x: !nn.tensor<4x64xi8>, %w: !nn.tensor<64x2xi8>) -> !nn.tensor<4x2xi8> {
  %sums = nn.matmul %x, %w <accumulator=dtype("i32")> : tensor<4x2xi32>
  %scale = nn.constant <f64 = [0.1875]>
  %zero = nn.constant <i8 = [3]>
  %y = nn.requantize %sums, %scale, %zero <rounding="fixed31"> : tensor<4x2xi8>
  func.return %y : !nn.tensor<4x2xi8>
}

// -----

// Nor does a channel that training left dead, with its huge bias and tiny scale, or a scale above 1.
// CHECK-LABEL: @uneven
// CHECK-NOT: i64
// CHECK: nn.mul_high
// CHECK-NOT: i64
// CHECK: func.return
func.func @uneven(%x: !nn.tensor<4x64xi8>, %w: !nn.tensor<64x2xi8>) -> !nn.tensor<4x2xi8> {
  %sums = nn.matmul %x, %w <accumulator=dtype("i32")> : tensor<4x2xi32>
  %bias = nn.constant <2xi32 = [1073741824, 5]>
  %biased = nn.add %sums, %bias : tensor<4x2xi32>
  %scale = nn.constant <2xf64 = [0.000000001, 1.5]>
  %zero = nn.constant <i8 = [3]>
  %y = nn.requantize %biased, %scale, %zero <rounding="fixed31"> : tensor<4x2xi8>
  func.return %y : !nn.tensor<4x2xi8>
}

// -----

// CHECK-LABEL: @symmetric
// CHECK-NOT: nn.sub
// CHECK: nn.mul {{.*}}, %scale : tensor<4xf32>
func.func @symmetric(%x: !nn.tensor<4xi8>, %scale: !nn.tensor<f32>) -> !nn.tensor<4xf32> {
  %zero = nn.constant <i8 = [0]>
  %y = nn.dequantize %x, %scale, %zero : tensor<4xf32>
  func.return %y : !nn.tensor<4xf32>
}
