// RUN: lowerdeck-opt %s --split-input-file -p legalize-narrow-types | filecheck %s

// CHECK-LABEL: @half
// CHECK-NEXT: %0 = nn.cast %x <to=dtype("f32")>
// CHECK-NEXT: %1 = nn.exp %0
// CHECK-NEXT: %y = nn.cast %1 <to=dtype("f16")>
// CHECK-NEXT: %z = nn.transpose %y
func.func @half(%x: !nn.tensor<2x3xf16>) -> !nn.tensor<3x2xf16> {
  %y = nn.exp %x : tensor<2x3xf16>
  %z = nn.transpose %y <perm=[1, 0]> : tensor<3x2xf16>
  func.return %z : !nn.tensor<3x2xf16>
}

// -----

// CHECK-LABEL: @float8
// CHECK-NEXT: %0 = nn.constant <256xf32
// CHECK-NEXT: nn.bitcast %x <to=dtype("ui8")>
// CHECK: %y = nn.gather %0
func.func @float8(%x: !nn.tensor<4xf8E5M2>) -> !nn.tensor<4xf32> {
  %y = nn.cast %x <to=dtype("f32")> : tensor<4xf32>
  func.return %y : !nn.tensor<4xf32>
}

// -----

// CHECK-LABEL: @int4
// CHECK-NEXT: nn.bitcast %x <to=dtype("i8")>
// CHECK: nn.shl
// CHECK: %y = nn.shr
func.func @int4(%x: !nn.tensor<4xi4>) -> !nn.tensor<4xi8> {
  %y = nn.cast %x <to=dtype("i8")> : tensor<4xi8>
  func.return %y : !nn.tensor<4xi8>
}
