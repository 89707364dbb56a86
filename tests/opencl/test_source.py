"""Kernels that the schedule does not write, but that IR text or a user's pass may hold."""

import lowerdeck
import numpy as np
import pytest
from ir import function
from legalizing import module_of, tensor

SCHEDULED = 'lowerdeck.target = #nn.param<["opencl", "host", 1, "", "", []]>, lowerdeck.phase = "schedule"'


def compiled(body):
    """One group of four items, which read `%from` and write `%to`."""
    kernel = f"""host.kernel () <symbol="subject"> {{
    ^bb0(%from: !host.buffer<i32>, %to: !host.buffer<i32>):
      device.items (l0 < 4) {{\n{body}\n}}
    }}"""
    launch = '%y = host.output <position=0> : tensor<4xi32>\nhost.launch %x, %y <kernel="subject">'
    return lowerdeck.compile(function({"x": "4xi32"}, launch, "4xi32", kernel, SCHEDULED), "opencl")


def test_a_name_may_stand_for_another_index_in_the_next_block():
    model = compiled("""
        loop.define <symbol=u0, extent=4, value=3 - l0>
        loop.when <low=l0, high=2> {
          loop.define <symbol=i0, extent=4, value=l0>
          %a = simd.load %from[i0 // 2] : i32
          simd.store %to[l0], %a
        }
        loop.when <low=1, high=l0> {
          loop.define <symbol=i0, extent=4, value=u0>
          %b = simd.load %from[i0 // 2] : i32
          simd.store %to[l0], %b
        }""")
    assert model(np.array([10, 20, 30, 40], "i4")).tolist() == [10, 10, 10, 10]


def test_an_integer_power_is_refused():
    with pytest.raises(lowerdeck.UnsupportedError, match=r"simd\.pow"):
        compiled("%a = simd.load %from[l0] : i32\n%b = simd.pow %a, %a : i32\nsimd.store %to[l0], %b")


def test_a_constant_keeps_its_digits_whatever_numpy_prints():
    factor = np.nextafter(np.float32(1), np.float32(2))
    with np.printoptions(legacy="1.13"):
        model = lowerdeck.compile(module_of(lambda graph, x: x * factor, tensor("f4", 1)), "opencl")
    assert model(np.ones(1, "f4")) == factor
