// RUN: lowerdeck-opt %s --split-input-file -p lower-to-loops,fuse-producers | filecheck %s --check-prefixes CHECK,FLAT
// RUN: lowerdeck-opt %s --split-input-file -p 'lower-to-loops,fuse-producers{into_loops=true}' | filecheck %s --check-prefixes CHECK,LOOPS

// CHECK-LABEL: @chain(
// CHECK-NEXT: loop.map
// CHECK-NOT: loop.map
// CHECK: loop.read %x[i1, i0]
// CHECK-NEXT: simd.exp
// CHECK-NEXT: simd.neg
// CHECK-NEXT: loop.write
func.func @chain(%x: !nn.tensor<2x3xf32>) -> !nn.tensor<3x2xf32> {
  %a = nn.transpose %x <perm=[1, 0]> : tensor<3x2xf32>
  %b = nn.exp %a : tensor<3x2xf32>
  %y = nn.neg %b : tensor<3x2xf32>
  func.return %y : !nn.tensor<3x2xf32>
}

// -----

// Each exponential would be computed once for every row.
// CHECK-LABEL: @repeated(
// CHECK: simd.exp
// CHECK: loop.map
// CHECK-NOT: simd.exp
// CHECK: func.return
func.func @repeated(%x: !nn.tensor<8x3xf32>, %b: !nn.tensor<3xf32>) -> !nn.tensor<8x3xf32> {
  %a = nn.exp %b : tensor<3xf32>
  %y = nn.add %x, %a : tensor<8x3xf32>
  func.return %y : !nn.tensor<8x3xf32>
}

// -----

// CHECK-LABEL: @into_a_sum(
// FLAT: simd.exp
// FLAT: loop.map
// FLAT: loop.reduce
// LOOPS-NOT: simd.exp
// LOOPS: loop.reduce
// LOOPS: simd.exp
func.func @into_a_sum(%x: !nn.tensor<8x3xf32>) -> !nn.tensor<8x1xf32> {
  %a = nn.exp %x : tensor<8x3xf32>
  %y = nn.reduce %a <kind="add", axes=[1]> : tensor<8x1xf32>
  func.return %y : !nn.tensor<8x1xf32>
}

// -----

// Both readers take the bytes, and the wide tensor is never stored.
// CHECK-LABEL: @widened(
// CHECK-NOT: tensor<4x6xi32> {
// CHECK: loop.reduce
// CHECK-NEXT: loop.read %x
// CHECK: tensor<4x6xi32> {
// CHECK: loop.read %x
// CHECK: simd.neg
func.func @widened(%x: !nn.tensor<4x6xi8>) -> (!nn.tensor<1x6xi32>, !nn.tensor<4x6xi32>) {
  %wide = nn.cast %x <to=dtype("i32")> : tensor<4x6xi32>
  %sums = nn.reduce %wide <kind="add", axes=[0]> : tensor<1x6xi32>
  %y = nn.neg %wide : tensor<4x6xi32>
  func.return %sums, %y : !nn.tensor<1x6xi32>, !nn.tensor<4x6xi32>
}
