// RUN: lowerdeck-opt %s --split-input-file -p hoist-broadcasts | filecheck %s

// CHECK-LABEL: @pooled(
// CHECK: %[[LAST:.*]] = nn.constant <1x2xf32 = [5.0, 6.0]>
// CHECK-NEXT: %[[ONCE:.*]] = nn.matmul %pooled, %[[LAST]] : tensor<1x2xf32>
// CHECK-NEXT: %[[SPREAD:.*]] = nn.broadcast %[[ONCE]] <shape=[n, 2]>
// CHECK-NEXT: %[[FIRST:.*]] = nn.constant <2x2xf32 = [1.0, 2.0, 3.0, 4.0]>
// CHECK-NEXT: %[[EACH:.*]] = nn.matmul %x, %[[FIRST]] : tensor<{n}x2xf32>
// CHECK-NEXT: nn.add %[[EACH]], %[[SPREAD]]
func.func @pooled(%x: !nn.tensor<{n}x2xf32>, %pooled: !nn.tensor<1x1xf32>) -> !nn.tensor<{n}x2xf32> {
  %rows = nn.broadcast %pooled <shape=[n, 1]> : tensor<{n}x1xf32>
  %all = nn.concat %x, %rows <axis=1> : tensor<{n}x3xf32>
  %w = nn.constant <3x2xf32 = [1.0, 2.0, 3.0, 4.0, 5.0, 6.0]>
  %y = nn.matmul %all, %w : tensor<{n}x2xf32>
  func.return %y : !nn.tensor<{n}x2xf32>
}

// -----

// Three rows do not repay a second product.
// CHECK-LABEL: @few(
// CHECK: nn.matmul %all, %w
func.func @few(%x: !nn.tensor<3x2xf32>, %pooled: !nn.tensor<1x1xf32>) -> !nn.tensor<3x2xf32> {
  %rows = nn.broadcast %pooled <shape=[3, 1]> : tensor<3x1xf32>
  %all = nn.concat %x, %rows <axis=1> : tensor<3x3xf32>
  %w = nn.constant <3x2xf32 = [1.0, 2.0, 3.0, 4.0, 5.0, 6.0]>
  %y = nn.matmul %all, %w : tensor<3x2xf32>
  func.return %y : !nn.tensor<3x2xf32>
}

// -----

// CHECK-LABEL: @interpolated(
// CHECK: %[[SMALL:.*]] = nn.matmul %x, %{{.*}} : tensor<2x1xf32>
// CHECK-NOT: nn.matmul
// CHECK-DAG: nn.gather %[[SMALL]], %left <axis=0> : tensor<6x1xf32>
// CHECK-DAG: nn.gather %[[SMALL]], %right <axis=0> : tensor<6x1xf32>
// CHECK-NOT: nn.matmul
// CHECK: func.return
func.func @interpolated(%x: !nn.tensor<2x2xf32>, %left: !nn.tensor<6xi32>, %right: !nn.tensor<6xi32>) -> !nn.tensor<6x1xf32> {
  %share = nn.constant <6x1xf32 = [0.0, 0.2, 0.4, 0.6, 0.8, 1.0]>
  %a = nn.gather %x, %left <axis=0> : tensor<6x2xf32>
  %b = nn.gather %x, %right <axis=0> : tensor<6x2xf32>
  %scaled = nn.mul %b, %share : tensor<6x2xf32>
  %large = nn.add %a, %scaled : tensor<6x2xf32>
  %w = nn.constant <2x1xf32 = [1.0, 2.0]>
  %y = nn.matmul %large, %w : tensor<6x1xf32>
  func.return %y : !nn.tensor<6x1xf32>
}

// -----

// Differences and shifts cancel digits, which the product must not round away first.
// CHECK-LABEL: @cancelling(
// CHECK: nn.matmul %difference, %w
// CHECK-NEXT: nn.matmul %shifted, %w
func.func @cancelling(%x: !nn.tensor<2x2xf32>, %left: !nn.tensor<6xi32>, %right: !nn.tensor<6xi32>) -> (!nn.tensor<6x1xf32>, !nn.tensor<60x1xf32>) {
  %minus = nn.constant <f32 = [-1.0]>
  %a = nn.gather %x, %left <axis=0> : tensor<6x2xf32>
  %b = nn.gather %x, %right <axis=0> : tensor<6x2xf32>
  %negated = nn.mul %b, %minus : tensor<6x2xf32>
  %difference = nn.add %a, %negated : tensor<6x2xf32>
  %mean = nn.constant <2xf32 = [-101325.0, -273.0]>
  %repeated = nn.broadcast %x <shape=[30, 2, 2]> : tensor<30x2x2xf32>
  %rows = nn.reshape %repeated <shape=[60, 2]> : tensor<60x2xf32>
  %shifted = nn.add %rows, %mean : tensor<60x2xf32>
  %w = nn.constant <2x1xf32 = [1.0, 2.0]>
  %y = nn.matmul %difference, %w : tensor<6x1xf32>
  %z = nn.matmul %shifted, %w : tensor<60x1xf32>
  func.return %y, %z : !nn.tensor<6x1xf32>, !nn.tensor<60x1xf32>
}

// -----

// A call may look up far fewer rows than the table has.
// CHECK-LABEL: @embedding(
// CHECK: nn.matmul %rows, %w
func.func @embedding(%table: !nn.tensor<1000x2xf32>, %ids: !nn.tensor<{b}x{n}xi64>) -> !nn.tensor<{b}x{n}x1xf32> {
  %rows = nn.gather %table, %ids <axis=0> : tensor<{b}x{n}x2xf32>
  %w = nn.constant <2x1xf32 = [1.0, 2.0]>
  %y = nn.matmul %rows, %w : tensor<{b}x{n}x1xf32>
  func.return %y : !nn.tensor<{b}x{n}x1xf32>
}
