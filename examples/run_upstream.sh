#!/bin/sh
# Runs what `-t upstream` wrote for scores.mlir with MLIR's own tools: sh run_upstream.sh FILE
set -e
{
  sed '$d' "$1" # all but the brace that closes the module
  cat <<'END'
  func.func private @printMemrefF32(tensor<*xf32>)
  func.func @start() {
    %rows = arith.constant dense<[[1.0, 1.0, 1.0], [2.0, 0.0, 0.0]]> : tensor<2x3xf32>
    %x = tensor.cast %rows : tensor<2x3xf32> to tensor<?x3xf32>
    %y = func.call @main(%x) : (tensor<?x3xf32>) -> tensor<?x2xf32>
    %shown = tensor.cast %y : tensor<?x2xf32> to tensor<*xf32>
    func.call @printMemrefF32(%shown) : (tensor<*xf32>) -> ()
    return
  }
}
END
} | mlir-opt-22 \
  --one-shot-bufferize='bufferize-function-boundaries allow-return-allocs-from-loops function-boundary-type-conversion=identity-layout-map' \
  --convert-linalg-to-loops --memref-expand --expand-strided-metadata --lower-affine --convert-scf-to-cf \
  --convert-math-to-libm --arith-expand --convert-to-llvm --reconcile-unrealized-casts |
  mlir-runner-22 -e start --entry-point-result=void \
    --shared-libs=/usr/lib/llvm-22/lib/libmlir_runner_utils.so.22.1,/usr/lib/llvm-22/lib/libmlir_c_runner_utils.so.22.1
