// RUN: lowerdeck-opt %s --split-input-file --verify-diagnostics -p 'set-target{kind=opencl profile=nvidia},distribute'

// expected-error {{items must be a power of two}}
func.func @main(%x: !nn.tensor<12x2xf32>) -> !nn.tensor<12x8xf32> {
  %w = nn.constant <2x8xf32 = [0.0, 1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0, 10.0, 11.0, 12.0, 13.0, 14.0, 15.0, 16.0, 17.0]>
  %y = loop.map (i0 < 12, i1 < 8) attributes {schedule = #gpu.rows<items=3>} : tensor<12x8xf32> {
  ^bb0(%out: !nn.tensor<12x8xf32>):
    %sum = loop.contract (k0 < 2) <rows=[i0], columns=[i1]> : f32 {
      %a = loop.read %x[i0, k0] : f32
      %b = loop.read %w[k0, i1] : f32
      loop.yield %a, %b
    }
    loop.write %out[i0, i1], %sum
  }
  func.return %y : !nn.tensor<12x8xf32>
}

// -----

// expected-error {{the map's only loop must be a loop.contract}}
func.func @main(%x: !nn.tensor<8xf32>) -> !nn.tensor<8xf32> {
  %y = loop.map (i0 < 8) attributes {schedule = #gpu.tiles<>} : tensor<8xf32> {
  ^bb0(%out: !nn.tensor<8xf32>):
    %v = loop.read %x[i0] : f32
    %r = simd.neg %v : f32
    loop.write %out[i0], %r
  }
  func.return %y : !nn.tensor<8xf32>
}

// -----

// expected-error {{needs 4096 work-items in a work-group}}
func.func @main(%x: !nn.tensor<12x2xf32>) -> !nn.tensor<12x8xf32> {
  %w = nn.constant <2x8xf32 = [0.0, 1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0, 10.0, 11.0, 12.0, 13.0, 14.0, 15.0, 16.0, 17.0]>
  %y = loop.map (i0 < 12, i1 < 8) attributes {schedule = #gpu.tiles<group=[64, 64], staged=1>} : tensor<12x8xf32> {
  ^bb0(%out: !nn.tensor<12x8xf32>):
    %sum = loop.contract (k0 < 2) <rows=[i0], columns=[i1]> : f32 {
      %a = loop.read %x[i0, k0] : f32
      %b = loop.read %w[k0, i1] : f32
      loop.yield %a, %b
    }
    loop.write %out[i0, i1], %sum
  }
  func.return %y : !nn.tensor<12x8xf32>
}

// -----

// expected-error {{subgroup is a power of two that divides the group}}
func.func @main(%x: !nn.tensor<12x2xf32>) -> !nn.tensor<12x8xf32> {
  %w = nn.constant <2x8xf32 = [0.0, 1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0, 10.0, 11.0, 12.0, 13.0, 14.0, 15.0, 16.0, 17.0]>
  %y = loop.map (i0 < 12, i1 < 8) attributes {schedule = #gpu.rows<items=4, subgroup=8>} : tensor<12x8xf32> {
  ^bb0(%out: !nn.tensor<12x8xf32>):
    %sum = loop.contract (k0 < 2) <rows=[i0], columns=[i1]> : f32 {
      %a = loop.read %x[i0, k0] : f32
      %b = loop.read %w[k0, i1] : f32
      loop.yield %a, %b
    }
    loop.write %out[i0, i1], %sum
  }
  func.return %y : !nn.tensor<12x8xf32>
}

// -----

// expected-error {{the instruction is for other types}}
func.func @main(%x: !nn.tensor<12x2xf32>) -> !nn.tensor<12x8xf32> {
  %w = nn.constant <2x8xf32 = [0.0, 1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0, 10.0, 11.0, 12.0, 13.0, 14.0, 15.0, 16.0, 17.0]>
  %y = loop.map (i0 < 12, i1 < 8) attributes {schedule = #gpu.matrices<instruction="mma.m16n8k16.f16", staged=16>} : tensor<12x8xf32> {
  ^bb0(%out: !nn.tensor<12x8xf32>):
    %sum = loop.contract (k0 < 2) <rows=[i0], columns=[i1]> : f32 {
      %a = loop.read %x[i0, k0] : f32
      %b = loop.read %w[k0, i1] : f32
      loop.yield %a, %b
    }
    loop.write %out[i0, i1], %sum
  }
  func.return %y : !nn.tensor<12x8xf32>
}

// -----

// expected-error {{staged must be a multiple of 16}}
func.func @main(%x: !nn.tensor<12x2xf32>) -> !nn.tensor<12x8xf32> {
  %w = nn.constant <2x8xf32 = [0.0, 1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0, 10.0, 11.0, 12.0, 13.0, 14.0, 15.0, 16.0, 17.0]>
  %y = loop.map (i0 < 12, i1 < 8) attributes {schedule = #gpu.matrices<instruction="mma.m16n8k16.f16", staged=8>} : tensor<12x8xf32> {
  ^bb0(%out: !nn.tensor<12x8xf32>):
    %sum = loop.contract (k0 < 2) <rows=[i0], columns=[i1]> : f32 {
      %a = loop.read %x[i0, k0] : f32
      %b = loop.read %w[k0, i1] : f32
      loop.yield %a, %b
    }
    loop.write %out[i0, i1], %sum
  }
  func.return %y : !nn.tensor<12x8xf32>
}

// -----

// expected-error {{only loops must be a loop.attend}}
func.func @main(%x: !nn.tensor<12x2xf32>) -> !nn.tensor<12x8xf32> {
  %w = nn.constant <2x8xf32 = [0.0, 1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0, 10.0, 11.0, 12.0, 13.0, 14.0, 15.0, 16.0, 17.0]>
  %y = loop.map (i0 < 12, i1 < 8) attributes {schedule = #gpu.attention<>} : tensor<12x8xf32> {
  ^bb0(%out: !nn.tensor<12x8xf32>):
    %sum = loop.contract (k0 < 2) <rows=[i0], columns=[i1]> : f32 {
      %a = loop.read %x[i0, k0] : f32
      %b = loop.read %w[k0, i1] : f32
      loop.yield %a, %b
    }
    loop.write %out[i0, i1], %sum
  }
  func.return %y : !nn.tensor<12x8xf32>
}
