// RUN: lowerdeck-opt %s --split-input-file -p normalize-loops | filecheck %s

// The last two axes run on from each other. The broadcast keeps the first apart.
// CHECK-LABEL: @merges(
// CHECK-NEXT: loop.map (i0 < n, i1 < 12)
// CHECK: loop.read %x[i1]
// CHECK-NEXT: loop.write %{{.*}}[i0 * 12 + i1],
func.func @merges(%x: !nn.tensor<3x4xf32>, %other: !nn.tensor<{n}xf32>) -> !nn.tensor<{n}x3x4xf32> {
  %y = loop.map (i0 < n, i1 < 3, i2 < 4) : tensor<{n}x3x4xf32> {
  ^bb0(%out: !nn.tensor<{n}x3x4xf32>):
    %v = loop.read %x[i1, i2] : f32
    %unused = simd.exp %v : f32
    loop.write %out[i0, i1, i2], %v
  }
  func.return %y : !nn.tensor<{n}x3x4xf32>
}

// -----

// CHECK-LABEL: @splits(
// CHECK-NEXT: loop.map (i0 < 4, i1 < 3)
// CHECK: loop.read %x[i1 * 4 + i0]
// CHECK-NEXT: loop.write %{{.*}}[i0 * 3 + i1],
func.func @splits(%x: !nn.tensor<3x4xf32>) -> !nn.tensor<12xf32> {
  %y = loop.map (i0 < 12) : tensor<12xf32> {
  ^bb0(%out: !nn.tensor<12xf32>):
    %v = loop.read %x[i0 % 3, i0 // 3] : f32
    loop.write %out[i0], %v
  }
  func.return %y : !nn.tensor<12xf32>
}

// -----

// CHECK-LABEL: @an_uneven_division_stays(
// CHECK-NEXT: loop.map (i0 < 7)
// CHECK: loop.read %x[i0 // 2]
func.func @an_uneven_division_stays(%x: !nn.tensor<4xf32>) -> !nn.tensor<7xf32> {
  %y = loop.map (i0 < 7) : tensor<7xf32> {
  ^bb0(%out: !nn.tensor<7xf32>):
    %v = loop.read %x[i0 // 2] : f32
    loop.write %out[i0], %v
  }
  func.return %y : !nn.tensor<7xf32>
}

// -----

// With local memory, only a loop inside the map is split, and only into whole vectors.
// CHECK-LABEL: @heads(
// CHECK-NEXT: loop.map (i0 < 6)
// CHECK: loop.each (j0 < 3, j1 < 16)
// CHECK-NEXT: loop.read %x[
// CHECK-NOT: j1 //
func.func @heads(%x: !nn.tensor<3x6x16xf32>) -> !nn.tensor<6xf32> {
  %y = loop.map (i0 < 6) : tensor<6xf32> {
  ^bb0(%out: !nn.tensor<6xf32>):
    %line = loop.local : tensor<48xf32>
    loop.each (j0 < 48) {
      %v = loop.read %x[j0 // 16, i0, j0 % 16] : f32
      loop.write %line[j0], %v
    }
    %picked = loop.read %line[i0 // 2] : f32
    loop.write %out[i0], %picked
  }
  func.return %y : !nn.tensor<6xf32>
}
