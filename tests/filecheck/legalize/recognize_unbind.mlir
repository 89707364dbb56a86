// RUN: lowerdeck-opt %s --split-input-file -p recognize-unbind | filecheck %s

// CHECK-LABEL: @whole_axis
// CHECK-NEXT: %a, %b = nn.unbind %x <axis=1> : tensor<{n}xf32>, tensor<{n}xf32>
// CHECK-NEXT: func.return %b, %a
func.func @whole_axis(%x: !nn.tensor<{n}x2xf32>) -> (!nn.tensor<{n}xf32>, !nn.tensor<{n}xf32>) {
  %right = nn.slice %x <starts=[0, 1], steps=[1, 1], shape=[n, 1]> : tensor<{n}x1xf32>
  %b = nn.reshape %right <shape=[n]> : tensor<{n}xf32>
  %left = nn.slice %x <starts=[0, 0], steps=[1, 1], shape=[n, 1]> : tensor<{n}x1xf32>
  %a = nn.reshape %left <shape=[n]> : tensor<{n}xf32>
  func.return %b, %a : !nn.tensor<{n}xf32>, !nn.tensor<{n}xf32>
}

// -----

// CHECK-LABEL: @one_slice_is_reversed
// CHECK-NOT: nn.unbind
func.func @one_slice_is_reversed(%x: !nn.tensor<3x2xf32>) -> (!nn.tensor<3xf32>, !nn.tensor<3xf32>) {
  %left = nn.slice %x <starts=[0, 0], steps=[1, 1], shape=[3, 1]> : tensor<3x1xf32>
  %a = nn.reshape %left <shape=[3]> : tensor<3xf32>
  %right = nn.slice %x <starts=[2, 1], steps=[-1, 1], shape=[3, 1]> : tensor<3x1xf32>
  %b = nn.reshape %right <shape=[3]> : tensor<3xf32>
  func.return %a, %b : !nn.tensor<3xf32>, !nn.tensor<3xf32>
}
