// RUN: lowerdeck-opt %s --split-input-file --verify-diagnostics -p 'tile'

// expected-error {{i2 is not an axis of the map, which has [i0, i1]}}
func.func @main(%x: !nn.tensor<12x2xf32>) -> !nn.tensor<12x8xf32> {
  %w = nn.constant <2x8xf32 = [0.0, 1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0, 10.0, 11.0, 12.0, 13.0, 14.0, 15.0, 16.0, 17.0]>
  %y = loop.map (i0 < 12, i1 < 8) attributes {schedule = #cpu.tiles<lane_axis=i2, lanes=4>} : tensor<12x8xf32> {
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

// expected-error {{it names i0 twice}}
func.func @main(%x: !nn.tensor<12x2xf32>) -> !nn.tensor<12x8xf32> {
  %w = nn.constant <2x8xf32 = [0.0, 1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0, 10.0, 11.0, 12.0, 13.0, 14.0, 15.0, 16.0, 17.0]>
  %y = loop.map (i0 < 12, i1 < 8) attributes {schedule = #cpu.tiles<lane_axis=i0, row_axes=[i0]>} : tensor<12x8xf32> {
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

// expected-error {{lanes must be a positive integer, not 0}}
func.func @main(%x: !nn.tensor<12x2xf32>) -> !nn.tensor<12x8xf32> {
  %w = nn.constant <2x8xf32 = [0.0, 1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0, 10.0, 11.0, 12.0, 13.0, 14.0, 15.0, 16.0, 17.0]>
  %y = loop.map (i0 < 12, i1 < 8) attributes {schedule = #cpu.tiles<lane_axis=i1, lanes=0>} : tensor<12x8xf32> {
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

// expected-error {{has no field 'lane'}}
func.func @main(%x: !nn.tensor<12x2xf32>) -> !nn.tensor<12x8xf32> {
  %w = nn.constant <2x8xf32 = [0.0, 1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0, 10.0, 11.0, 12.0, 13.0, 14.0, 15.0, 16.0, 17.0]>
  %y = loop.map (i0 < 12, i1 < 8) attributes {schedule = #cpu.tiles<lane=4>} : tensor<12x8xf32> {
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

// expected-error {{a tile has at most 4096 elements}}
func.func @main(%x: !nn.tensor<12x2xf32>) -> !nn.tensor<12x8xf32> {
  %w = nn.constant <2x8xf32 = [0.0, 1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0, 10.0, 11.0, 12.0, 13.0, 14.0, 15.0, 16.0, 17.0]>
  %y = loop.map (i0 < 12, i1 < 8) attributes {schedule = #cpu.tiles<lane_axis=i1, lanes=128, row_axes=[i0], rows=64>} : tensor<12x8xf32> {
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

// expected-error {{the map reads what it writes, so no point may run twice: set mask_lanes=True}}
func.func @main(%x: !nn.tensor<10xf32>) -> !nn.tensor<10xf32> {
  %y = loop.map (i0 < 10) attributes {schedule = #cpu.tiles<lane_axis=i0, lanes=4>} : tensor<10xf32> {
  ^bb0(%out: !nn.tensor<10xf32>):
    %v = loop.read %x[i0] : f32
    loop.write %out[i0], %v
    %again = loop.read %out[i0] : f32
    %r = simd.neg %again : f32
    loop.write %out[i0], %r
  }
  func.return %y : !nn.tensor<10xf32>
}

// -----

// expected-error {{run choose-schedules before it}}
func.func @main(%x: !nn.tensor<12x2xf32>) -> !nn.tensor<12x8xf32> {
  %w = nn.constant <2x8xf32 = [0.0, 1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0, 10.0, 11.0, 12.0, 13.0, 14.0, 15.0, 16.0, 17.0]>
  %y = loop.map (i0 < 12, i1 < 8) : tensor<12x8xf32> {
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

// expected-error {{remove it, or compile for the target that it is for}}
func.func @main(%x: !nn.tensor<12x2xf32>) -> !nn.tensor<12x8xf32> {
  %w = nn.constant <2x8xf32 = [0.0, 1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0, 10.0, 11.0, 12.0, 13.0, 14.0, 15.0, 16.0, 17.0]>
  %y = loop.map (i0 < 12, i1 < 8) attributes {schedule = #gpu.points<>} : tensor<12x8xf32> {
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
