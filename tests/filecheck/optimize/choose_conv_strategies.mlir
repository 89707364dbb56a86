// RUN: lowerdeck-opt %s -p 'set-target{cpu=x86-64-v3},choose-conv-strategies' | filecheck %s
// RUN: lowerdeck-opt %s -p 'choose-conv-strategies{force=direct}' | filecheck %s --check-prefix FORCED
// RUN: not lowerdeck-opt %s -p 'choose-conv-strategies{force=winograd4}' 2>&1 | filecheck %s --check-prefix UNFIT
// RUN: not lowerdeck-opt %s -p 'choose-conv-strategies{force=fft}' 2>&1 | filecheck %s --check-prefix UNKNOWN

// With one channel, Winograd's transforms cost more than they save. A strategy that is given stays.
// CHECK: %pointwise = {{.*}}strategy="matmul"
// CHECK: %depthwise = {{.*}}strategy="depthwise"
// CHECK: %thin = {{.*}}strategy="direct"
// CHECK: %given = {{.*}}strategy="winograd2"
// FORCED-COUNT-4: strategy="direct"
// UNFIT: the strategy 'winograd4' does not apply to a convolution: its window is 1×1
// UNFIT-NEXT: choose one of direct, matmul
// UNKNOWN: 'fft' is not a strategy
func.func @main(%x: !nn.tensor<1x8x8x4xf32>, %p: !nn.tensor<1x1x4x1xf32>, %d: !nn.tensor<3x3x1x4xf32>) {
  %w = nn.constant <3x3x1x1xf32 = [1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0, 8.0, 9.0]>
  %pointwise = nn.conv %x, %p <strides=[1, 1], dilations=[1, 1], pads=[[0, 0], [0, 0]]> : tensor<1x8x8x1xf32>
  %depthwise = nn.conv %x, %d <strides=[1, 1], dilations=[1, 1], pads=[[1, 1], [1, 1]], groups=4> : tensor<1x8x8x4xf32>
  %thin = nn.conv %pointwise, %w <strides=[1, 1], dilations=[1, 1], pads=[[0, 0], [0, 0]]> : tensor<1x6x6x1xf32>
  %given = nn.conv %pointwise, %w <strides=[1, 1], dilations=[1, 1], pads=[[0, 0], [0, 0]], strategy="winograd2"> : tensor<1x6x6x1xf32>
  func.return
}
