builtin.module attributes {lowerdeck.version = #nn.param<1>, lowerdeck.target = #nn.param<["opencl", "host", 2, "", "cpu", [4096, 1048576, 16, 1]]>, lowerdeck.phase = "schedule"} {
  host.kernel (w0 < (n * 3 + 15) // 16) <symbol="kernel_0", sizes=[n]> {
  ^bb0(%0: !host.buffer<f32> loc(unknown), %1: !host.buffer<f32> loc(unknown)):
    device.items (l0 < 64) {
      loop.when <low=w0 * 64 + l0, high=n * 12> {
        loop.define <value=w0 * 64 + l0, symbol=u0, extent=n * 12> loc(unknown)
        loop.define <value=u0 // 6, symbol=i0, extent=n * 2> loc(unknown)
        loop.define <value=u0 % 6, symbol=i1, extent=6> loc(unknown)
        %2 = simd.load %0[i0 * 36 + i1 * 6 + lane] <count=6> : <1x8xf32> loc(unknown)
        simd.store %1[i0 * 64 + i1 * 8 + lane + 9], %2 <tile=[1, 8], count=6> loc(unknown)
      } loc(unknown)
    } loc(unknown)
  } loc("c")
  host.kernel (w0 < (n + 3) // 4) <symbol="frame_1", sizes=[n]> {
  ^bb0(%0: !host.buffer<f32> loc(unknown)):
    device.items (l0 < 64) {
      loop.when <low=w0 * 64 + l0, high=n * 16> {
        loop.define <value=w0 * 64 + l0, symbol=u0, extent=n * 16> loc(unknown)
        loop.define <value=u0 // 8, symbol=i0, extent=n * 2> loc(unknown)
        loop.define <value=u0 % 8, symbol=i1, extent=8> loc(unknown)
        %1 = simd.constant <value=0.0> : f32 loc(unknown)
        loop.when <low=min(-i1 + 6, min(0, i1 - 1)), high=0> {
          loop.for (j0 < 8) {
            simd.store %0[i0 * 64 + i1 * 8 + j0], %1 loc(unknown)
            loop.yield loc(unknown)
          } loc(unknown)
        } loc(unknown)
        loop.when <low=-1, high=min(-i1 + 6, min(0, i1 - 1))> {
          simd.store %0[i0 * 64 + i1 * 8], %1 loc(unknown)
          simd.store %0[i0 * 64 + i1 * 8 + 7], %1 loc(unknown)
        } loc(unknown)
      } loc(unknown)
    } loc(unknown)
  } loc("c")
  host.kernel (w0 < (n * 9 + 127) // 128) <symbol="direct_2", sizes=[n]> {
  ^bb0(%0: !host.buffer<f32> loc(unknown), %1: !host.buffer<f32> loc(unknown), %2: !host.buffer<f32> loc(unknown)):
    device.items (l0 < 64) {
      loop.when <low=w0 * 64 + l0, high=((n * 9 + 31) // 32) * 16> {
        loop.define <value=w0 * 64 + l0, symbol=u0, extent=((n * 9 + 31) // 32) * 16> loc(unknown)
        loop.define <value=u0 // 16, symbol=i0, extent=(n * 9 + 31) // 32> loc(unknown)
        loop.define <value=u0 % 16, symbol=i1, extent=16> loc(unknown)
        loop.when <low=i0 * 16 + i1, high=(n * 9 + 1) // 2> {
          loop.define <value=i0 * 16 + i1, symbol=i2, extent=(n * 9 + 1) // 2> loc(unknown)
          %3 = simd.constant <value=0.0> : f32 loc(unknown)
          %4 = loop.for %3 (k0 < 3) : <8x4xf32> {
          ^bb0(%5: !simd.tile<8x4xf32> loc(unknown)):
            %6 = loop.for %5 (k1 < 3) : <8x4xf32> {
            ^bb0(%7: !simd.tile<8x4xf32> loc(unknown)):
              %8 = loop.for %7 (k2 < 2) : <8x4xf32> {
              ^bb0(%9: !simd.tile<8x4xf32> loc(unknown)):
                %10 = simd.load %0[((min(i2 * 8 + row, max(0, n * 36 - 1))) // 36) * 80 + k2 * 64 + k0 * 8 + ((min(i2 * 8 + row, max(0, n * 36 - 1))) // 6) * 2 + k1 + min(i2 * 8 + row, max(0, n * 36 - 1))] : <8x1xf32> loc(unknown)
                %11 = simd.load %1[k0 * 24 + k1 * 8 + k2 * 4 + lane] : <1x4xf32> loc(unknown)
                %12 = simd.fma %10, %11, %9 : <8x4xf32> loc(unknown)
                loop.yield %12 loc(unknown)
              } loc(unknown)
              loop.yield %8 loc(unknown)
            } loc(unknown)
            loop.yield %6 loc(unknown)
          } loc(unknown)
          %13 = loop.local : tensor<32xf32> loc(unknown)
          simd.store %13[row * 4 + lane], %4 <tile=[8, 4]> loc(unknown)
          loop.for (r0 < 8) {
            loop.when <low=i2 * 8 + r0, high=n * 36> {
              loop.define <value=i2 * 8 + r0, symbol=u1, extent=n * 36> loc(unknown)
              loop.define <value=u1 // 36, symbol=i3, extent=n> loc(unknown)
              loop.define <value=(u1 // 6) % 6, symbol=i4, extent=6> loc(unknown)
              loop.define <value=u1 % 6, symbol=i5, extent=6> loc(unknown)
              %14 = simd.load %13[r0 * 4 + lane] : <1x4xf32> loc(unknown)
              %15 = simd.max %14, %3 : <1x4xf32> loc(unknown)
              simd.store %2[i3 * 144 + i4 * 24 + i5 * 4 + lane], %15 <tile=[1, 4]> loc(unknown)
            } loc(unknown)
            loop.yield loc(unknown)
          } loc(unknown)
        } loc(unknown)
      } loc(unknown)
    } loc(unknown)
  } loc("c")
  host.kernel (w0 < (n + 511) // 512) <symbol="matmul_3", sizes=[n]> {
  ^bb0(%0: !host.buffer<f32> loc(unknown), %1: !host.buffer<f32> loc(unknown), %2: !host.buffer<f32> loc(unknown), %3: !host.buffer<f32> loc(unknown)):
    device.items (l0 < 64) {
      loop.when <low=w0 * 64 + l0, high=((n + 127) // 128) * 16> {
        loop.define <value=w0 * 64 + l0, symbol=u0, extent=((n + 127) // 128) * 16> loc(unknown)
        loop.define <value=u0 // 16, symbol=i0, extent=(n + 127) // 128> loc(unknown)
        loop.define <value=u0 % 16, symbol=i1, extent=16> loc(unknown)
        loop.when <low=i0 * 16 + i1, high=(n + 7) // 8> {
          loop.define <value=i0 * 16 + i1, symbol=i2, extent=(n + 7) // 8> loc(unknown)
          %4 = simd.constant <value=0.0> : f32 loc(unknown)
          %5 = loop.for %4 (k0 < 144) : <8x8xf32> {
          ^bb0(%6: !simd.tile<8x8xf32> loc(unknown)):
            %7 = simd.load %0[min(i2 * 8 + row, max(0, n - 1)) * 144 + k0] : <8x1xf32> loc(unknown)
            %8 = simd.load %1[k0 * 8 + lane] : <1x8xf32> loc(unknown)
            %9 = simd.fma %7, %8, %6 : <8x8xf32> loc(unknown)
            loop.yield %9 loc(unknown)
          } loc(unknown)
          %10 = loop.local : tensor<64xf32> loc(unknown)
          simd.store %10[row * 8 + lane], %5 <tile=[8, 8]> loc(unknown)
          loop.for (r0 < 8) {
            loop.when <low=i2 * 8 + r0, high=n> {
              loop.define <value=i2 * 8 + r0, symbol=u1, extent=n> loc(unknown)
              %11 = simd.load %10[r0 * 8 + lane] : <1x8xf32> loc(unknown)
              %12 = simd.load %2[lane] <count=5> : <1x8xf32> loc(unknown)
              %13 = simd.add %11, %12 : <1x8xf32> loc(unknown)
              simd.store %3[u1 * 5 + lane], %13 <tile=[1, 8], count=5> loc(unknown)
            } loc(unknown)
            loop.yield loc(unknown)
          } loc(unknown)
        } loc(unknown)
      } loc(unknown)
    } loc(unknown)
  } loc("d")
  host.kernel (w0 < (n + 63) // 64) <symbol="kernel_4", sizes=[n]> {
  ^bb0(%0: !host.buffer<f32> loc(unknown), %1: !host.buffer<f32> loc(unknown)):
    device.items (l0 < 64) {
      loop.when <low=w0 * 64 + l0, high=n> {
        loop.define <value=w0 * 64 + l0, symbol=u0, extent=n> loc(unknown)
        %2 = simd.constant <value=float("-inf")> : f32 loc(unknown)
        %3 = loop.for %2 (k0 < 5) <unroll=5> : f32 {
        ^bb0(%4: !simd.tile<f32> loc(unknown)):
          %5 = simd.load %0[u0 * 5 + k0] : f32 loc(unknown)
          %6 = simd.max %4, %5 : f32 loc(unknown)
          loop.yield %6 loc(unknown)
        } loc(unknown)
        %7 = simd.constant <value=0.0> : f32 loc(unknown)
        %8 = loop.for %7 (k1 < 5) : f32 {
        ^bb0(%9: !simd.tile<f32> loc(unknown)):
          %10 = simd.load %0[u0 * 5 + k1] : f32 loc(unknown)
          %11 = simd.sub %10, %3 : f32 loc(unknown)
          %12 = simd.min %11, %7 : f32 loc(unknown)
          %13 = simd.exp %12 : f32 loc(unknown)
          %14 = simd.add %9, %13 : f32 loc(unknown)
          loop.yield %14 loc(unknown)
        } loc(unknown)
        %15 = simd.constant <value=1.0> : f32 loc(unknown)
        %16 = simd.div %15, %8 : f32 loc(unknown)
        loop.for (j0 < 5) {
          %17 = simd.load %0[u0 * 5 + j0] : f32 loc(unknown)
          %18 = simd.sub %17, %3 : f32 loc(unknown)
          %19 = simd.min %18, %7 : f32 loc(unknown)
          %20 = simd.exp %19 : f32 loc(unknown)
          %21 = simd.mul %20, %16 : f32 loc(unknown)
          simd.store %1[u0 * 5 + j0], %21 loc(unknown)
          loop.yield loc(unknown)
        } loc(unknown)
      } loc(unknown)
    } loc(unknown)
  } loc("s")
  host.kernel () <symbol="kernel_5"> {
  ^bb0(%0: !host.buffer<i64> loc(unknown), %1: !host.buffer<i1> loc(unknown)):
    device.items () {
      %2 = simd.constant <value=True> : i1 loc(unknown)
      %3 = loop.for %2 (k0 < 2) <unroll=2> : i1 {
      ^bb0(%4: !simd.tile<i1> loc(unknown)):
        %5 = simd.constant <value=-5> : i64 loc(unknown)
        %6 = simd.load %0[k0] : i64 loc(unknown)
        %7 = simd.less_equal %5, %6 : i1 loc(unknown)
        %8 = simd.constant <value=5> : i64 loc(unknown)
        %9 = simd.less %6, %8 : i1 loc(unknown)
        %10 = simd.and %7, %9 : i1 loc(unknown)
        %11 = simd.min %4, %10 : i1 loc(unknown)
        loop.yield %11 loc(unknown)
      } loc(unknown)
      simd.store %1[0], %3 loc(unknown)
    } loc(unknown)
  } loc("y")
  host.kernel (w0 < (n + 63) // 64) <symbol="kernel_6", sizes=[n]> {
  ^bb0(%0: !host.buffer<i64> loc(unknown), %1: !host.buffer<f32> loc(unknown), %2: !host.buffer<f32> loc(unknown)):
    device.items (l0 < 64) {
      loop.when <low=w0 * 64 + l0, high=n> {
        loop.define <value=w0 * 64 + l0, symbol=u0, extent=n> loc(unknown)
        %3 = simd.load %0[lane] : <1x2xi64> loc(unknown)
        %4 = simd.constant <value=0> : i64 loc(unknown)
        %5 = simd.less %3, %4 : <1x2xi1> loc(unknown)
        %6 = simd.constant <value=5> : i64 loc(unknown)
        %7 = simd.add %3, %6 : <1x2xi64> loc(unknown)
        %8 = simd.select %5, %7, %3 : <1x2xi64> loc(unknown)
        loop.let %8 <symbol=g0, extent=5> loc(unknown)
        %9 = simd.load %1[u0 * 5 + g0] : <1x2xf32> loc(unknown)
        simd.store %2[u0 * 2 + lane], %9 <tile=[1, 2]> loc(unknown)
      } loc(unknown)
    } loc(unknown)
  } loc("y")
  host.kernel (w0 < 3) <symbol="kernel_7"> {
  ^bb0(%0: !host.buffer<ui8> loc(unknown), %1: !host.buffer<i16> loc(unknown)):
    device.items () {
      loop.define <value=w0, symbol=u0, extent=3> loc(unknown)
      %2 = simd.load %0[u0 * 8 + lane] : <1x8xui8> loc(unknown)
      %3 = simd.cast %2 : <1x8xi16> loc(unknown)
      simd.store %1[u0 * 8 + lane], %3 <tile=[1, 8]> loc(unknown)
    } loc(unknown)
  } loc("z")
  host.kernel () <symbol="matmul_8"> {
  ^bb0(%0: !host.buffer<i16> loc(unknown), %1: !host.buffer<i16> loc(unknown), %2: !host.buffer<i32> loc(unknown)):
    device.items () {
      %3 = simd.constant <value=0> : i32 loc(unknown)
      %4 = loop.for %3 (k0 < 8) : <3x32xi32> {
      ^bb0(%5: !simd.tile<3x32xi32> loc(unknown)):
        %6 = simd.load %0[row * 8 + k0] : <3x1xi16> loc(unknown)
        %7 = simd.cast %6 : <3x1xi32> loc(unknown)
        %8 = simd.load %1[k0 * 32 + lane] : <1x32xi16> loc(unknown)
        %9 = simd.cast %8 : <1x32xi32> loc(unknown)
        %10 = simd.mul %7, %9 : <3x32xi32> loc(unknown)
        %11 = simd.add %10, %5 : <3x32xi32> loc(unknown)
        loop.yield %11 loc(unknown)
      } loc(unknown)
      %12 = loop.local : tensor<96xi32> loc(unknown)
      simd.store %12[row * 32 + lane], %4 <tile=[3, 32]> loc(unknown)
      loop.for (r0 < 3) {
        loop.define <value=r0, symbol=u0, extent=3> loc(unknown)
        %13 = simd.load %12[r0 * 32 + lane] : <1x32xi32> loc(unknown)
        simd.store %2[u0 * 20 + lane], %13 <tile=[1, 32], count=20> loc(unknown)
        loop.yield loc(unknown)
      } loc(unknown)
    } loc(unknown)
  } loc("z")
  func.func @main(%0: !nn.tensor<{n}x2x6x6xf32> loc(unknown), %1: !nn.tensor<2xi64> loc(unknown), %2: !nn.tensor<3x8xui8> loc(unknown)) -> (!nn.tensor<{n}x2xf32>, !nn.tensor<3x20xi32>) attributes {inputs = #nn.param<["x", "at", "q"]>, outputs = #nn.param<["y", "z"]>} {
    %3 = host.alloc : tensor<{n}x2x8x8xf32> loc("c")
    host.launch %0, %3 <kernel="kernel_0", nodes=["c"], traffic=n * 576> loc("c")
    host.launch %3 <kernel="frame_1", strategy="frame", nodes=["c"]> loc("c")
    %4 = nn.constant <1x3x3x2x4xf32 = "33f79b4243c2046067cc73de"> loc("c")
    %5 = host.alloc : tensor<{n}x6x6x4xf32> loc("c")
    host.launch %3, %4, %5 <kernel="direct_2", strategy="direct", nodes=["c", "r"], operations=n * 5328, traffic=n * 1088 + min(72, n * 2592) * 4> loc("c")
    host.free %3 loc(unknown)
    %6 = nn.constant <5xf32 = [0.0, 0.21473923, 0.32848325, 0.28773645, 0.111662716]> loc("d")
    %7 = nn.constant <1x144x8xf32 = "4fdf33de7fd69822b7b01339"> loc("d")
    %8 = host.alloc : tensor<{n}x5xf32> loc("d")
    host.launch %5, %7, %6, %8 <kernel="matmul_3", strategy="matmul", nodes=["d"], operations=n * 1445, traffic=n * 596 + min(5, n * 5) * 4 + min(720, n * 720) * 4> loc("d")
    host.free %5 loc(unknown)
    %9 = host.alloc : tensor<{n}x5xf32> loc("s")
    host.launch %8, %9 <kernel="kernel_4", nodes=["s"], operations=n * 46> loc("s")
    host.free %8 loc(unknown)
    %10 = host.alloc : tensor<i1> loc("y")
    host.launch %1, %10 <kernel="kernel_5", nodes=["y"], operations=8> loc("y")
    nn.assert %10 <message="an index is out of range"> loc("y")
    host.free %10 loc(unknown)
    %11 = host.alloc : tensor<{n}x2xf32> loc("y")
    host.launch %1, %9, %11 <kernel="kernel_6", nodes=["y"], operations=n * 6, traffic=n * 16 + min(2, n * 2) * 8> loc("y")
    host.free %9 loc(unknown)
    %12 = host.alloc : tensor<3x8xi16> loc("z")
    host.launch %2, %12 <kernel="kernel_7", nodes=["z"]> loc("z")
    %13 = nn.constant <1x8x32xi16 = "55d27afb72f1fb6d0a957b3b"> loc("z")
    %14 = host.output <position=1> : tensor<3x20xi32> loc("z")
    host.launch %12, %13, %14 <kernel="matmul_8", strategy="matmul", nodes=["z"], operations=960> loc("z")
    host.free %12 loc(unknown)
    func.return %11, %14 : !nn.tensor<{n}x2xf32>, !nn.tensor<3x20xi32> loc(unknown)
  } loc(unknown)
} loc(unknown)
