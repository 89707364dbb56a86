// RUN: lowerdeck-opt %s --split-input-file -p 'set-target{cpu=cascadelake},lower-to-loops,check-loops' | filecheck %s

// CHECK-LABEL: @broadcast(
// CHECK-NEXT: loop.map (i0 < n, i1 < 3)
// CHECK: %[[A:.*]] = loop.read %a[i0, 0]
// CHECK-NEXT: %[[B:.*]] = loop.read %b[i1]
// CHECK-NEXT: %[[SUM:.*]] = simd.add %[[A]], %[[B]]
// CHECK-NEXT: loop.write %{{.*}}[i0, i1], %[[SUM]]
func.func @broadcast(%a: !nn.tensor<{n}x1xf32>, %b: !nn.tensor<3xf32>) -> !nn.tensor<{n}x3xf32> {
  %y = nn.add %a, %b : tensor<{n}x3xf32>
  func.return %y : !nn.tensor<{n}x3xf32>
}

// -----

// CHECK-LABEL: @reshape(
// CHECK-NEXT: loop.view %x : tensor<6xf32>
// CHECK-NEXT: func.return
func.func @reshape(%x: !nn.tensor<2x3xf32>) -> !nn.tensor<6xf32> {
  %y = nn.reshape %x <shape=[6]> : tensor<6xf32>
  func.return %y : !nn.tensor<6xf32>
}

// -----

// CHECK-LABEL: @concat(
// CHECK: loop.write %{{.*}}[i0],
// CHECK: loop.write %{{.*}}[i0 + n],
// CHECK: loop.join
func.func @concat(%a: !nn.tensor<{n}xf32>, %b: !nn.tensor<2xf32>) -> !nn.tensor<{n + 2}xf32> {
  %y = nn.concat %a, %b <axis=0> : tensor<{n + 2}xf32>
  func.return %y : !nn.tensor<{n + 2}xf32>
}

// -----

// The window reads a padded copy, so it tests no index.
// CHECK-LABEL: @conv(
// CHECK: strategy="border"
// CHECK: %[[IMAGE:.*]] = loop.join
// CHECK: strategy="direct"
// CHECK: loop.contract (k0 < 3, k1 < 8) <rows=[i0], columns=[i1]>
// CHECK-NEXT: loop.read %[[IMAGE]][0, i0 * 2 + k0, k1]
func.func @conv(%x: !nn.tensor<1x9x8xf32>, %w: !nn.tensor<3x8x4xf32>) -> !nn.tensor<1x5x4xf32> {
  %y = nn.conv %x, %w <strides=[2], dilations=[1], pads=[[1, 1]]> : tensor<1x5x4xf32>
  func.return %y : !nn.tensor<1x5x4xf32>
}

// -----

// CHECK-LABEL: @gather(
// CHECK: loop.let %{{.*}} <symbol=g0, extent=n>
// CHECK-NEXT: loop.read %x[g0, i1]
func.func @gather(%x: !nn.tensor<{n}x4xf32>, %i: !nn.tensor<2xi64>) -> !nn.tensor<2x4xf32> {
  %y = nn.gather %x, %i <axis=0, clamp=True> : tensor<2x4xf32>
  func.return %y : !nn.tensor<2x4xf32>
}

// -----

// Rows are parallel, and the scan of each is a loop.
// CHECK-LABEL: @scan(
// CHECK-NEXT: loop.map (i0 < 2)
// CHECK: loop.for %{{.*}} (t0 < n)
func.func @scan(%x: !nn.tensor<2x{n}xf32>) -> !nn.tensor<2x{n}xf32> {
  %y = nn.scan %x <kind="add", axis=1> : tensor<2x{n}xf32>
  func.return %y : !nn.tensor<2x{n}xf32>
}

// -----

// The product takes the bytes themselves. The zero point's share is -3 times each column's sum.
// CHECK-LABEL: @bytes(
// CHECK: <4x2xi8 = [1, 2, 3, 4, 5, 6, 7, 8]>
// CHECK: <2xi32 = [-48, -60]>
// CHECK: loop.read %x[i0, k0] : ui8
func.func @bytes(%x: !nn.tensor<5x4xui8>) -> !nn.tensor<5x2xi32> {
  %w = nn.constant <4x2xi16 = [1, 2, 3, 4, 5, 6, 7, 8]>
  %zero = nn.constant <i16 = [3]>
  %wide = nn.cast %x <to=dtype("i16")> : tensor<5x4xi16>
  %centered = nn.sub %wide, %zero : tensor<5x4xi16>
  %y = nn.matmul %centered, %w <accumulator=dtype("i32")> : tensor<5x2xi32>
  func.return %y : !nn.tensor<5x2xi32>
}
