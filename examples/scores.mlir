func.func @main(%x: !nn.tensor<{batch}x3xf32>) -> !nn.tensor<{batch}x2xf32> {
  %w = nn.constant <3x2xf32 = [1.0, -1.0, 2.0, -2.0, 3.0, 4.0]>
  %sums = nn.matmul %x, %w : tensor<{batch}x2xf32>
  %zero = nn.constant <f32 = [0.0]>
  %y = nn.max %sums, %zero : tensor<{batch}x2xf32>
  func.return %y : !nn.tensor<{batch}x2xf32>
}
