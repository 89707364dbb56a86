builtin.module attributes {lowerdeck.version = #nn.param<1>, lowerdeck.target = #nn.param<["opencl", "host", 2, "", "cpu", [4096, 1048576, 16, 1]]>, lowerdeck.phase = "loops"} {
  func.func @main(%0: !nn.tensor<{n}x2x6x6xf32> loc(unknown), %1: !nn.tensor<2xi64> loc(unknown), %2: !nn.tensor<3x8xui8> loc(unknown)) -> (!nn.tensor<{n}x2xf32>, !nn.tensor<3x20xi32>) attributes {inputs = #nn.param<["x", "at", "q"]>, outputs = #nn.param<["y", "z"]>} {
    %3 = nn.constant <3x3x2x4xf32 = "438b7369f2b20ccc36b3b9b5"> loc("c")
    %4 = loop.map (i0 < n * 2, i1 < 6, i2 < 6) <nodes=["c"]> : tensor<{n}x2x8x8xf32> {
    ^bb0(%5: !nn.tensor<{n}x2x8x8xf32> loc(unknown)):
      %6 = loop.read %0[i0 * 36 + i1 * 6 + i2] : f32 loc(unknown)
      loop.write %5[i0 * 64 + i1 * 8 + i2 + 9], %6 loc(unknown)
    } loc("c")
    %7 = loop.map (i0 < n * 2, i1 < 8) <strategy="frame", nodes=["c"]> : tensor<{n}x2x8x8xf32> {
    ^bb0(%8: !nn.tensor<{n}x2x8x8xf32> loc(unknown)):
      %9 = simd.constant <value=0.0> : f32 loc(unknown)
      loop.when <low=min(-i1 + 6, min(0, i1 - 1)), high=0> {
        loop.each (j0 < 8) {
          loop.write %8[i0 * 64 + i1 * 8 + j0], %9 loc(unknown)
        } loc(unknown)
      } loc(unknown)
      loop.when <low=-1, high=min(-i1 + 6, min(0, i1 - 1))> {
        loop.write %8[i0 * 64 + i1 * 8], %9 loc(unknown)
        loop.write %8[i0 * 64 + i1 * 8 + 7], %9 loc(unknown)
      } loc(unknown)
    } loc("c")
    %10 = loop.join %7, %4 : tensor<{n}x2x8x8xf32> loc("c")
    %11 = loop.map (i0 < n, i1 < 6, i2 < 6, i3 < 4) <strategy="direct", nodes=["c", "r"]> : tensor<{n}x6x6x4xf32> {
    ^bb0(%12: !nn.tensor<{n}x6x6x4xf32> loc(unknown)):
      %13 = loop.reduce (k0 < 3, k1 < 3, k2 < 2) <kind="add"> : f32 {
        %14 = loop.read %10[i0 * 128 + k2 * 64 + i1 * 8 + k0 * 8 + i2 + k1] : f32 loc(unknown)
        %15 = loop.read %3[k0 * 24 + k1 * 8 + k2 * 4 + i3] : f32 loc(unknown)
        %16 = simd.mul %14, %15 : f32 loc(unknown)
        loop.yield %16 loc(unknown)
      } loc(unknown)
      %17 = simd.constant <value=0.0> : f32 loc(unknown)
      %18 = simd.max %13, %17 : f32 loc(unknown)
      loop.write %12[i0 * 144 + i1 * 24 + i2 * 4 + i3], %18 loc(unknown)
    } loc("c")
    %19 = nn.constant <5xf32 = [0.0, 0.21473923, 0.32848325, 0.28773645, 0.111662716]> loc("d")
    %20 = nn.constant <144x5xf32 = "8e51377e301fc5f6862f8fb0"> loc("d")
    %21 = loop.map (i0 < n, i1 < 5) <strategy="matmul", nodes=["d"]> : tensor<{n}x5xf32> {
    ^bb0(%22: !nn.tensor<{n}x5xf32> loc(unknown)):
      %23 = loop.reduce (k0 < 144) <kind="add"> : f32 {
        %24 = loop.read %11[i0 * 144 + k0] : f32 loc(unknown)
        %25 = loop.read %20[k0 * 5 + i1] : f32 loc(unknown)
        %26 = simd.mul %24, %25 : f32 loc(unknown)
        loop.yield %26 loc(unknown)
      } loc(unknown)
      %27 = loop.read %19[i1] : f32 loc(unknown)
      %28 = simd.add %23, %27 : f32 loc(unknown)
      loop.write %22[i0 * 5 + i1], %28 loc(unknown)
    } loc("d")
    %29 = loop.map (i0 < n) <nodes=["s"]> : tensor<{n}x5xf32> {
    ^bb0(%30: !nn.tensor<{n}x5xf32> loc(unknown)):
      %31 = loop.reduce (k0 < 5) <kind="max"> : f32 {
        %32 = loop.read %21[i0 * 5 + k0] : f32 loc(unknown)
        loop.yield %32 loc(unknown)
      } loc(unknown)
      %33 = loop.reduce (k1 < 5) <kind="add"> : f32 {
        %34 = loop.read %21[i0 * 5 + k1] : f32 loc(unknown)
        %35 = simd.sub %34, %31 : f32 loc(unknown)
        %36 = simd.constant <value=0.0> : f32 loc(unknown)
        %37 = simd.min %35, %36 : f32 loc(unknown)
        %38 = simd.exp %37 : f32 loc(unknown)
        loop.yield %38 loc(unknown)
      } loc(unknown)
      %39 = simd.constant <value=1.0> : f32 loc(unknown)
      %40 = simd.div %39, %33 : f32 loc(unknown)
      loop.each (j0 < 5) {
        %41 = loop.read %21[i0 * 5 + j0] : f32 loc(unknown)
        %42 = simd.sub %41, %31 : f32 loc(unknown)
        %43 = simd.constant <value=0.0> : f32 loc(unknown)
        %44 = simd.min %42, %43 : f32 loc(unknown)
        %45 = simd.exp %44 : f32 loc(unknown)
        %46 = simd.mul %45, %40 : f32 loc(unknown)
        loop.write %30[i0 * 5 + j0], %46 loc(unknown)
      } loc(unknown)
    } loc("s")
    %47 = loop.map () <nodes=["y"]> : tensor<i1> {
    ^bb0(%48: !nn.tensor<i1> loc(unknown)):
      %49 = loop.reduce (k0 < 2) <kind="min"> : i1 {
        %50 = simd.constant <value=-5> : i64 loc(unknown)
        %51 = loop.read %1[k0] : i64 loc(unknown)
        %52 = simd.less_equal %50, %51 : i1 loc(unknown)
        %53 = simd.constant <value=5> : i64 loc(unknown)
        %54 = simd.less %51, %53 : i1 loc(unknown)
        %55 = simd.and %52, %54 : i1 loc(unknown)
        loop.yield %55 loc(unknown)
      } loc(unknown)
      loop.write %48[0], %49 loc(unknown)
    } loc("y")
    nn.assert %47 <message="an index is out of range"> loc("y")
    %56 = loop.map (i0 < n, i1 < 2) <nodes=["y"]> : tensor<{n}x2xf32> {
    ^bb0(%57: !nn.tensor<{n}x2xf32> loc(unknown)):
      %58 = loop.read %1[i1] : i64 loc(unknown)
      %59 = simd.constant <value=0> : i64 loc(unknown)
      %60 = simd.less %58, %59 : i1 loc(unknown)
      %61 = simd.constant <value=5> : i64 loc(unknown)
      %62 = simd.add %58, %61 : i64 loc(unknown)
      %63 = simd.select %60, %62, %58 : i64 loc(unknown)
      loop.let %63 <symbol=g0, extent=5> loc(unknown)
      %64 = loop.read %29[i0 * 5 + g0] : f32 loc(unknown)
      loop.write %57[i0 * 2 + i1], %64 loc(unknown)
    } loc("y")
    %65 = loop.map (i0 < 24) <nodes=["z"]> : tensor<3x8xi16> {
    ^bb0(%66: !nn.tensor<3x8xi16> loc(unknown)):
      %67 = loop.read %2[i0] : ui8 loc(unknown)
      %68 = simd.cast %67 : i16 loc(unknown)
      loop.write %66[i0], %68 loc(unknown)
    } loc("z")
    %69 = nn.constant <8x20xi16 = "c602006aa9caaf4d866556fc"> loc("z")
    %70 = loop.map (i0 < 3, i1 < 20) <strategy="matmul", nodes=["z"]> : tensor<3x20xi32> {
    ^bb0(%71: !nn.tensor<3x20xi32> loc(unknown)):
      %72 = loop.reduce (k0 < 8) <kind="add"> : i32 {
        %73 = loop.read %65[i0 * 8 + k0] : i16 loc(unknown)
        %74 = simd.cast %73 : i32 loc(unknown)
        %75 = loop.read %69[k0 * 20 + i1] : i16 loc(unknown)
        %76 = simd.cast %75 : i32 loc(unknown)
        %77 = simd.mul %74, %76 : i32 loc(unknown)
        loop.yield %77 loc(unknown)
      } loc(unknown)
      loop.write %71[i0 * 20 + i1], %72 loc(unknown)
    } loc("z")
    func.return %56, %70 : !nn.tensor<{n}x2xf32>, !nn.tensor<3x20xi32> loc(unknown)
  } loc(unknown)
} loc(unknown)
