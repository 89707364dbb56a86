// RUN: lowerdeck-opt %s --split-input-file --cpu x86-64-v3 --threads 1 -p 'loops,choose-schedules,tile-attention' | filecheck %s

// Many queries fill the lanes, and four keys are the rows.
// CHECK-LABEL: @main(%q: !nn.tensor<1x2x60x8xf32>
// CHECK: loop.map (w0 < 5) <strategy="attention"
// CHECK: simd.fma {{.*}} : <4x24xf32>
// CHECK-NOT: loop.map
func.func @main(%q: !nn.tensor<1x2x60x8xf32>, %k: !nn.tensor<1x1x{t}x8xf32>, %end: !nn.tensor<1x1xi64>) -> !nn.tensor<1x60x2x8xf32> {
  %first = nn.constant <1x1xi64 = [0]>
  %y = nn.attention %q, %k, %k, %first, %end : tensor<1x60x2x8xf32>
  func.return %y : !nn.tensor<1x60x2x8xf32>
}

// -----

// For one query, both heads take each block of 64 keys together.
// CHECK-LABEL: @main(%q: !nn.tensor<1x2x1x8xf32>
// CHECK: loop.map (w0 < (t + 63) // 64) <strategy="attention parts"
// CHECK: simd.fma {{.*}} : <2x8xf32>
// CHECK: loop.map (w0 < 2) <strategy="attention"
// CHECK-NOT: loop.join
func.func @main(%q: !nn.tensor<1x2x1x8xf32>, %k: !nn.tensor<1x1x{t}x8xf32>, %end: !nn.tensor<1x1xi64>) -> !nn.tensor<1x1x2x8xf32> {
  %first = nn.constant <1x1xi64 = [0]>
  %y = nn.attention %q, %k, %k, %first, %end : tensor<1x1x2x8xf32>
  func.return %y : !nn.tensor<1x1x2x8xf32>
}

// -----

// CHECK-LABEL: @main(%q: !nn.tensor<1x2x{n}x8xf32>
// CHECK-COUNT-3: loop.map
// CHECK: loop.join
func.func @main(%q: !nn.tensor<1x2x{n}x8xf32>, %k: !nn.tensor<1x1x{t}x8xf32>, %end: !nn.tensor<1x1xi64>) -> !nn.tensor<1x{n}x2x8xf32> {
  %first = nn.constant <1x1xi64 = [0]>
  %y = nn.attention %q, %k, %k, %first, %end : tensor<1x{n}x2x8xf32>
  func.return %y : !nn.tensor<1x{n}x2x8xf32>
}
