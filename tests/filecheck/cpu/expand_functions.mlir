// RUN: lowerdeck-opt %s --split-input-file -p 'set-target{cpu=x86-64-v3 threads=1},expand-functions' | filecheck %s --check-prefix CPU
// RUN: lowerdeck-opt %s --split-input-file -p 'set-target{kind=opencl profile=nvidia},expand-functions' | filecheck %s --check-prefix GPU

// A CPU gets a polynomial. A GPU has an exponential of its own.
// CPU-NOT: simd.{{exp|sigmoid}}
// CPU: simd.fma
// CPU-NOT: simd.{{exp|sigmoid}}
// GPU: simd.neg %v
// GPU-NEXT: simd.exp
// GPU: simd.div
func.func @sigmoid(%x: !nn.tensor<8xf32>) -> !nn.tensor<8xf32> {
  %y = loop.map (i0 < 8) : tensor<8xf32> {
  ^bb0(%out: !nn.tensor<8xf32>):
    %v = loop.read %x[i0] : f32
    %r = simd.sigmoid %v : f32
    loop.write %out[i0], %r
  }
  func.return %y : !nn.tensor<8xf32>
}
