// RUN: lowerdeck-opt %s --split-input-file -p 'set-target{cpu=x86-64-v3 threads=2},loops,fuse-bands' | filecheck %s

// The convolution's result is far larger than the cache, and is never held whole.
// CHECK-LABEL: @conv_and_pool(
// CHECK-NEXT: loop.map (b0 < {{[0-9]+}}) {{.*}}: tensor<1x128x128x32xf32> {
// CHECK: %[[BAND:.*]] = loop.local
// CHECK: loop.map
// CHECK: loop.write %[[BAND]][
// CHECK: loop.map
// CHECK: loop.read %[[BAND]][
func.func @conv_and_pool(%x: !nn.tensor<1x256x256x8xf32>, %w: !nn.tensor<1x1x8x32xf32>) -> !nn.tensor<1x128x128x32xf32> {
  %c = nn.conv %x, %w <strides=[1, 1], dilations=[1, 1], pads=[[0, 0], [0, 0]]> : tensor<1x256x256x32xf32>
  %y = nn.pool %c <kind="max", window=[2, 2], strides=[2, 2], dilations=[1, 1], pads=[[0, 0], [0, 0]]> : tensor<1x128x128x32xf32>
  func.return %y : !nn.tensor<1x128x128x32xf32>
}

// -----

// Every result needs all of what comes before it.
// CHECK-LABEL: @no_bands(
// CHECK-NOT: loop.local
// CHECK: func.return
func.func @no_bands(%x: !nn.tensor<1024x8xf32>, %w: !nn.tensor<8x1024xf32>) -> !nn.tensor<1024x1024xf32> {
  %p = nn.matmul %x, %w : tensor<1024x1024xf32>
  %y = nn.matmul %p, %p : tensor<1024x1024xf32>
  func.return %y : !nn.tensor<1024x1024xf32>
}

// -----

// Attention over an open length keeps the scores of a few rows at a time, and not the whole matrix.
// CHECK-LABEL: @open_attention(
// CHECK: loop.map (b0 < 4, b1 < {{.*}}length{{.*}}) {{.*}}: tensor<4x{length}x16xf32> {
// CHECK-COUNT-2: loop.local : tensor<{{.*}}length{{.*}}xf32>
// CHECK-NOT: x{length}x{length}xf32
// CHECK: func.return
func.func @open_attention(%q: !nn.tensor<4x{length}x16xf32>, %k: !nn.tensor<4x16x{length}xf32>) -> !nn.tensor<4x{length}x16xf32> {
  %s = nn.matmul %q, %k : tensor<4x{length}x{length}xf32>
  %p = nn.softmax %s <axis=2> : tensor<4x{length}x{length}xf32>
  %y = nn.matmul %p, %q : tensor<4x{length}x16xf32>
  func.return %y : !nn.tensor<4x{length}x16xf32>
}

// -----

// The values are computed in the middle of the chain, and must not cut it in two. Their rows take 5 cache lines.
// CHECK-LABEL: @interrupted(
// CHECK: loop.map {{.*}}: tensor<1024x80xf32> {
// CHECK: loop.map (b0 < {{[0-9]+}}) {{.*}}: tensor<384x64xf32> {
// CHECK-COUNT-2: loop.local
// CHECK-NOT: tensor<384x1024xf32>
// CHECK: func.return
func.func @interrupted(%q: !nn.tensor<384x16xf32>, %k: !nn.tensor<16x1024xf32>, %x: !nn.tensor<1024x16xf32>, %w: !nn.tensor<16x64xf32>) -> !nn.tensor<384x64xf32> {
  %s = nn.matmul %q, %k : tensor<384x1024xf32>
  %p = nn.softmax %s <axis=1> : tensor<384x1024xf32>
  %v = nn.matmul %x, %w : tensor<1024x64xf32>
  %y = nn.matmul %p, %v : tensor<384x64xf32>
  func.return %y : !nn.tensor<384x64xf32>
}
