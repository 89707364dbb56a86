// RUN: lowerdeck-opt %s --split-input-file -p lower-to-loops,fuse-epilogues | filecheck %s

// The product itself is never stored.
// CHECK-LABEL: @bias_and_activation(
// CHECK-NEXT: loop.map (i0 < n, i1 < 32) <strategy="matmul"> : tensor<{n}x32xf32> {
// CHECK-NOT: loop.write
// CHECK: loop.read %b[i1]
// CHECK-NEXT: simd.add
// CHECK-NEXT: simd.tanh
// CHECK-NEXT: loop.write
// CHECK-NEXT: }
// CHECK-NEXT: func.return
func.func @bias_and_activation(%x: !nn.tensor<{n}x8xf32>, %w: !nn.tensor<8x32xf32>, %b: !nn.tensor<32xf32>) -> !nn.tensor<{n}x32xf32> {
  %p = nn.matmul %x, %w : tensor<{n}x32xf32>
  %q = nn.add %p, %b : tensor<{n}x32xf32>
  %y = nn.tanh %q : tensor<{n}x32xf32>
  func.return %y : !nn.tensor<{n}x32xf32>
}

// -----

// CHECK-LABEL: @into_a_concat(
// CHECK: loop.contract
// CHECK-NOT: loop.map
// CHECK: loop.write %{{.*}}[i0, i1 + 8],
// CHECK: loop.join
func.func @into_a_concat(%x: !nn.tensor<4x8xf32>, %w: !nn.tensor<8x32xf32>) -> !nn.tensor<4x40xf32> {
  %p = nn.matmul %x, %w : tensor<4x32xf32>
  %y = nn.concat %x, %p <axis=1> : tensor<4x40xf32>
  func.return %y : !nn.tensor<4x40xf32>
}

// -----

// CHECK-LABEL: @both_are_needed(
// CHECK-NEXT: loop.map {{.*}} : tensor<4x32xf32>, tensor<4x32xf32> {
// CHECK-NOT: loop.map
// CHECK: func.return
func.func @both_are_needed(%x: !nn.tensor<4x8xf32>, %w: !nn.tensor<8x32xf32>) -> (!nn.tensor<4x32xf32>, !nn.tensor<4x32xf32>) {
  %p = nn.matmul %x, %w : tensor<4x32xf32>
  %y = nn.neg %p : tensor<4x32xf32>
  func.return %p, %y : !nn.tensor<4x32xf32>, !nn.tensor<4x32xf32>
}

// -----

// A scatter writes only some elements, and those perhaps twice.
// CHECK-LABEL: @after_a_scatter(
// CHECK: loop.map %x
// CHECK-NOT: simd.neg
// CHECK: loop.map
// CHECK: simd.neg
func.func @after_a_scatter(%x: !nn.tensor<8xf32>, %u: !nn.tensor<2xf32>, %i: !nn.tensor<2xi64>) -> !nn.tensor<8xf32> {
  %s = nn.scatter %x, %u, %i <axis=0, combine="add"> : tensor<8xf32>
  %y = nn.neg %s : tensor<8xf32>
  func.return %y : !nn.tensor<8xf32>
}

// -----

// The product is stored anyway, and the reduction can take the magnitudes as it reads.
// CHECK-LABEL: @a_second_result(
// CHECK: loop.contract
// CHECK-NOT: simd.abs
// CHECK: loop.map
// CHECK: simd.abs
// CHECK: loop.reduce
func.func @a_second_result(%x: !nn.tensor<4x8xf32>, %w: !nn.tensor<8x6xf32>) -> (!nn.tensor<4x6xf32>, !nn.tensor<4x1xf32>) {
  %y = nn.matmul %x, %w : tensor<4x6xf32>
  %size = nn.abs %y : tensor<4x6xf32>
  %peak = nn.reduce %size <kind="max", axes=[1]> : tensor<4x1xf32>
  func.return %y, %peak : !nn.tensor<4x6xf32>, !nn.tensor<4x1xf32>
}
