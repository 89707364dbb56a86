// RUN: lowerdeck-opt %s --split-input-file -p 'set-target{kind=cuda profile=sm_80},split-reductions,choose-schedules' | filecheck %s

// CHECK-LABEL: @one_long_row(
// CHECK: %[[PARTS:.*]] = loop.map (i0 < 32) attributes {schedule = #gpu.rows<items=256, subgroup=32>
// CHECK: loop.reduce (k0 < 2048) <kind="max">
// CHECK-NEXT: loop.read %x[i0 * 2048 + k0]
// CHECK: loop.reduce (k0 < 32) <kind="max">
// CHECK-NEXT: loop.read %[[PARTS]][k0]
func.func @one_long_row(%x: !nn.tensor<65536xf32>) -> !nn.tensor<1xf32> {
  %y = loop.map (i0 < 1) : tensor<1xf32> {
  ^bb0(%out: !nn.tensor<1xf32>):
    %sum = loop.reduce (k0 < 65536) <kind="max"> : f32 {
      %v = loop.read %x[k0] : f32
      loop.yield %v
    }
    loop.write %out[i0], %sum
  }
  func.return %y : !nn.tensor<1xf32>
}

// -----

// The sums of the parts are added, and only then does the epilogue run.
// CHECK-LABEL: @skinny_product(
// CHECK: loop.map (i0 < {{[0-9]+}}, i1 < 128)
// CHECK: loop.contract
// CHECK-NOT: simd.neg
// CHECK: <strategy="parts">
// CHECK: <kind="add">
// CHECK: simd.neg
func.func @skinny_product(%x: !nn.tensor<4096xf32>, %w: !nn.tensor<4096x128xf32>) -> !nn.tensor<128xf32> {
  %y = loop.map (i0 < 128) : tensor<128xf32> {
  ^bb0(%out: !nn.tensor<128xf32>):
    %sum = loop.contract (k0 < 4096) <columns=[i0]> : f32 {
      %a = loop.read %x[k0] : f32
      %b = loop.read %w[k0 * 128 + i0] : f32
      loop.yield %a, %b
    }
    %r = simd.neg %sum : f32
    loop.write %out[i0], %r
  }
  func.return %y : !nn.tensor<128xf32>
}

// -----

// These rows fill the device already.
// CHECK-LABEL: @many_rows(
// CHECK: loop.reduce (k0 < 65536)
// CHECK-NOT: loop.map
func.func @many_rows(%x: !nn.tensor<4096x65536xf32>) -> !nn.tensor<4096xf32> {
  %y = loop.map (i0 < 4096) : tensor<4096xf32> {
  ^bb0(%out: !nn.tensor<4096xf32>):
    %sum = loop.reduce (k0 < 65536) <kind="add"> : f32 {
      %v = loop.read %x[i0 * 65536 + k0] : f32
      loop.yield %v
    }
    loop.write %out[i0], %sum
  }
  func.return %y : !nn.tensor<4096xf32>
}
