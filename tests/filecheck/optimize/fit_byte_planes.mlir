// RUN: lowerdeck-opt %s --split-input-file -p fit-byte-planes | filecheck %s

// CHECK-LABEL: @sum(
// CHECK-NOT: f32
// CHECK: nn.mul
// CHECK: nn.mul
// CHECK: nn.shr
// CHECK-NOT: f32
// CHECK: func.return
func.func @sum(%a: !nn.tensor<{n}xi8>, %b: !nn.tensor<{n}xi8>) -> !nn.tensor<{n}xi8> {
  %s = nn.constant <f32 = [0.3711]>
  %t = nn.constant <f32 = [0.5273]>
  %low = nn.constant <f32 = [-128.0]>
  %high = nn.constant <f32 = [127.0]>
  %wide_a = nn.cast %a <to=dtype("f32")> : tensor<{n}xf32>
  %wide_b = nn.cast %b <to=dtype("f32")> : tensor<{n}xf32>
  %real_a = nn.mul %wide_a, %s : tensor<{n}xf32>
  %real_b = nn.mul %wide_b, %t : tensor<{n}xf32>
  %both = nn.add %real_a, %real_b : tensor<{n}xf32>
  %moved = nn.add %both, %high : tensor<{n}xf32>
  %steps = nn.div %moved, %t : tensor<{n}xf32>
  %whole = nn.floor %steps : tensor<{n}xf32>
  %raised = nn.max %whole, %low : tensor<{n}xf32>
  %clamped = nn.min %raised, %high : tensor<{n}xf32>
  %y = nn.cast %clamped <to=dtype("i8")> : tensor<{n}xi8>
  func.return %y : !nn.tensor<{n}xi8>
}

// -----

// CHECK-LABEL: @product(
// CHECK-NOT: nn.shr
// CHECK: nn.floor
func.func @product(%a: !nn.tensor<{n}xi8>, %b: !nn.tensor<{n}xi8>) -> !nn.tensor<{n}xi8> {
  %s = nn.constant <f32 = [0.3711]>
  %t = nn.constant <f32 = [0.5273]>
  %low = nn.constant <f32 = [-128.0]>
  %high = nn.constant <f32 = [127.0]>
  %wide_a = nn.cast %a <to=dtype("f32")> : tensor<{n}xf32>
  %wide_b = nn.cast %b <to=dtype("f32")> : tensor<{n}xf32>
  %real_a = nn.mul %wide_a, %s : tensor<{n}xf32>
  %real_b = nn.mul %wide_b, %t : tensor<{n}xf32>
  %both = nn.mul %real_a, %real_b : tensor<{n}xf32>
  %moved = nn.add %both, %s : tensor<{n}xf32>
  %steps = nn.div %moved, %t : tensor<{n}xf32>
  %whole = nn.floor %steps : tensor<{n}xf32>
  %raised = nn.max %whole, %low : tensor<{n}xf32>
  %clamped = nn.min %raised, %high : tensor<{n}xf32>
  %y = nn.cast %clamped <to=dtype("i8")> : tensor<{n}xi8>
  func.return %y : !nn.tensor<{n}xi8>
}
