// RUN: lowerdeck-opt %s --split-input-file -p 'set-target{cpu=x86-64-v3 threads=2},loops,split-batches' | filecheck %s

// The softmax touches 512 KB for each item, so three items fill the caches. The group's part of %x is read in place.
// CHECK-LABEL: @apart(
// CHECK: nn.loop {{.*}}<counter=trip, trips=(n + 2) // 3>
// CHECK: nn.bind_size {{.*}}<symbol=first>
// CHECK: nn.bind_size {{.*}}<symbol=group>
// CHECK: loop.map {{.*}} : tensor<{group}x256x256xf32>
// CHECK: loop.read %x[first * 1024 +
// CHECK: loop.map %{{.*}} (i0 < group * 1024) : tensor<{n}x256x4xf32>
// CHECK: loop.write %{{.*}}[first * 1024 + i0]
// CHECK: nn.yield
func.func @apart(%x: !nn.tensor<{n}x256x4xf32>, %k: !nn.tensor<4x256xf32>) -> !nn.tensor<{n}x256x4xf32> {
  %scores = nn.matmul %x, %k : tensor<{n}x256x256xf32>
  %weights = nn.softmax %scores <axis=2> : tensor<{n}x256x256xf32>
  %y = nn.matmul %weights, %x : tensor<{n}x256x4xf32>
  func.return %y : !nn.tensor<{n}x256x4xf32>
}

// -----

// The softmax runs across the batch.
// CHECK-LABEL: @together(
// CHECK-NOT: nn.loop
// CHECK: func.return
func.func @together(%x: !nn.tensor<{n}x256x4xf32>, %k: !nn.tensor<4x256xf32>) -> !nn.tensor<{n}x256x4xf32> {
  %scores = nn.matmul %x, %k : tensor<{n}x256x256xf32>
  %weights = nn.softmax %scores <axis=0> : tensor<{n}x256x256xf32>
  %y = nn.matmul %weights, %x : tensor<{n}x256x4xf32>
  func.return %y : !nn.tensor<{n}x256x4xf32>
}
