// RUN: lowerdeck-opt %s --split-input-file -p 'set-target{cpu=x86-64-v3 threads=1},loops,tile-loops' | filecheck %s --check-prefixes CHECK,ALONE
// RUN: lowerdeck-opt %s --split-input-file -p 'set-target{cpu=x86-64-v3 threads=2},loops,tile-loops' | filecheck %s --check-prefixes CHECK,SHARED

// Rows of one operand meet lanes of the other, and the sums stay in registers.
// CHECK-LABEL: @product(
// ALONE-NEXT: loop.map ()
// SHARED-NEXT: loop.map (w0 <
// CHECK: simd.load %x[{{.*}}row{{.*}}] : <[[ROWS:[0-9]+]]x1xf32>
// CHECK: simd.load %w[{{.*}}lane{{.*}}] : <1x[[LANES:[0-9]+]]xf32>
// CHECK: simd.fma {{.*}} : <[[ROWS]]x[[LANES]]xf32>
// CHECK: simd.store
func.func @product(%x: !nn.tensor<96x64xf32>, %w: !nn.tensor<64x96xf32>) -> !nn.tensor<96x96xf32> {
  %y = nn.matmul %x, %w : tensor<96x96xf32>
  func.return %y : !nn.tensor<96x96xf32>
}

// -----

// Too small to share. The exponential becomes a polynomial.
// CHECK-LABEL: @small(
// CHECK-NEXT: loop.map ()
// CHECK-NOT: simd.exp
// CHECK: simd.fma
// CHECK-NOT: simd.exp
// CHECK: func.return
func.func @small(%x: !nn.tensor<16xf32>) -> !nn.tensor<16xf32> {
  %y = nn.exp %x : tensor<16xf32>
  func.return %y : !nn.tensor<16xf32>
}

// -----

// The last lanes of an open size are masked, in the sum too.
// CHECK-LABEL: @open_sum(
// CHECK: simd.load %x{{.*}}<count=n % {{[0-9]+}}>
// CHECK: simd.select
// CHECK: simd.fold %{{.*}} <kind="add"> : f32
func.func @open_sum(%x: !nn.tensor<{n}xf32>) -> !nn.tensor<1xf32> {
  %y = nn.reduce %x <kind="add", axes=[0]> : tensor<1xf32>
  func.return %y : !nn.tensor<1xf32>
}

// -----

// The weights are packed, so that each word holds two terms of one column.
// CHECK-LABEL: @pairs(
// CHECK-NEXT: nn.constant <{{.*}}xi16 = [1, 9, 2, 10, 3, 11, 4, 12, 5, 13, 6, 14, 7, 15, 8, 16]>
// CHECK: simd.dot {{.*}} <parts=[dtype("i16"), dtype("i16")]>
func.func @pairs(%x: !nn.tensor<3x2xi16>) -> !nn.tensor<3x8xi32> {
  %w = nn.constant <2x8xi16 = [1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16]>
  %y = nn.matmul %x, %w <accumulator=dtype("i32")> : tensor<3x8xi32>
  func.return %y : !nn.tensor<3x8xi32>
}
