// RUN: lowerdeck-opt %s --split-input-file -p fold-quantization-pairs | filecheck %s

// CHECK-LABEL: @matmul
// CHECK-NOT: nn.dequantize
// CHECK: nn.matmul {{.*}} <accumulator=dtype("i32")>
// CHECK: <f32 = [0.5]>
// CHECK-NEXT: nn.requantize
func.func @matmul(%a: !nn.tensor<2x3xi8>, %b: !nn.tensor<3x4xi8>) -> !nn.tensor<2x4xi8> {
  %scale = nn.constant <f32 = [0.5]>
  %zero = nn.constant <i8 = [3]>
  %x = nn.dequantize %a, %scale, %zero : tensor<2x3xf32>
  %y = nn.dequantize %b, %scale, %zero : tensor<3x4xf32>
  %z = nn.matmul %x, %y : tensor<2x4xf32>
  %q = nn.quantize %z, %scale, %zero : tensor<2x4xi8>
  func.return %q : !nn.tensor<2x4xi8>
}

// -----

// CHECK-LABEL: @only_an_equal_pair_cancels
// CHECK: %moved = nn.quantize
// CHECK-NEXT: func.return %a, %moved
func.func @only_an_equal_pair_cancels(%a: !nn.tensor<4xi8>) -> (!nn.tensor<4xi8>, !nn.tensor<4xi8>) {
  %scale = nn.constant <f32 = [0.5]>
  %zero = nn.constant <i8 = [3]>
  %other = nn.constant <i8 = [4]>
  %x = nn.dequantize %a, %scale, %zero : tensor<4xf32>
  %same = nn.quantize %x, %scale, %zero : tensor<4xi8>
  %moved = nn.quantize %x, %scale, %other : tensor<4xi8>
  func.return %same, %moved : !nn.tensor<4xi8>, !nn.tensor<4xi8>
}

// -----

// The piece that already has the result's scale needs no work at all.
// CHECK-LABEL: @concat
// CHECK: %[[RESCALED:.*]] = nn.quantize %y,
// CHECK-NEXT: nn.concat %a, %[[RESCALED]] <axis=0> : tensor<5xi8>
func.func @concat(%a: !nn.tensor<2xi8>, %b: !nn.tensor<3xi8>) -> !nn.tensor<5xi8> {
  %scale = nn.constant <f32 = [0.5]>
  %other = nn.constant <f32 = [0.25]>
  %zero = nn.constant <i8 = [3]>
  %x = nn.dequantize %a, %scale, %zero : tensor<2xf32>
  %y = nn.dequantize %b, %other, %zero : tensor<3xf32>
  %z = nn.concat %x, %y <axis=0> : tensor<5xf32>
  %q = nn.quantize %z, %scale, %zero : tensor<5xi8>
  func.return %q : !nn.tensor<5xi8>
}

// -----

// Infinite terms of both signs add up to NaN, but an infinite scale times their integer sum does not.
// CHECK-LABEL: @infinite_scale
// CHECK: nn.matmul %x, %y : tensor<2x2xf32>
func.func @infinite_scale(%a: !nn.tensor<2x2xi8>, %b: !nn.tensor<2x2xi8>) -> !nn.tensor<2x2xf32> {
  %scale = nn.constant <f32 = [0.5]>
  %infinite = nn.constant <f32 = [float("inf")]>
  %zero = nn.constant <i8 = [3]>
  %x = nn.dequantize %a, %infinite, %zero : tensor<2x2xf32>
  %y = nn.dequantize %b, %scale, %zero : tensor<2x2xf32>
  %z = nn.matmul %x, %y : tensor<2x2xf32>
  func.return %z : !nn.tensor<2x2xf32>
}
