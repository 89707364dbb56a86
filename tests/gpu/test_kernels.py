"""Every kind of kernel for CUDA and ROCm: run, assembled, and held to what makes a GPU fast."""

import re
import runpy
from pathlib import Path

import lowerdeck
import numpy as np
import pytest
from device_kernels import KINDS, assert_right, assert_right_on_device, has, kernels_of, model_of, scheduled
from hypothesis import given, settings
from hypothesis import strategies as st
from legalizing import module_of, tensor
from lowerdeck.backends.interpreter import interpret
from lowerdeck.backends.interpreter.work_groups import WorkGroupRun
from lowerdeck.dialects import device, loop, nn, simd
from lowerdeck.machines.gpus import CUDA_PROFILES, ROCM_PROFILES
from lowerdeck.passes.gpu import SplitReductions
from lowerdeck.passes.groups import ChooseSchedules
from lowerdeck.passes.pipeline import pipeline
from lowerdeck.passes.target import SetTarget
from lowerdeck.targets.gpu import assembly
from lowerdeck.tensors.dtypes import F16, F32, I8, I32
from lowerdeck.testing.schedules import DrawSchedules
from lowering import after, random_array
from onnx.reference import ReferenceEvaluator
from requirements import require_simulated_cuda
from small_models import from_text

from targets import DEVICES, REAL_GPU

RESOURCES = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "gpu_resources.py"))
MATRIX_INSTRUCTIONS = {
    "sm_75": ("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32", "mma.sync.aligned.m8n8k16.row.col.s32.s8.s8.s32"),
    "sm_80": ("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32", "mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32"),
    "gfx90a": ("v_mfma_f32_16x16x16f16", "v_mfma_i32_16x16x16i8"),
    "gfx942": ("v_mfma_f32_16x16x16_f16", "v_mfma_i32_16x16x32_i8"),
    "gfx1100": ("v_wmma_f32_16x16x16_f16", "v_wmma_i32_16x16x16_iu8"),
}


def target_for(architecture):
    return "cuda" if architecture in CUDA_PROFILES else "rocm"


def lowered(architecture, build, *types):
    return after(pipeline(SetTarget(target_for(architecture), profile=architecture)), module_of(build, *types))


def product(architecture, dtype, size=512):
    options = {"accumulator": I32} if dtype == I8 else {}
    return lowered(architecture, lambda g, a, b: a.apply(nn.MatmulOp, b, **options), *[tensor(dtype, size, size)] * 2)


@pytest.mark.parametrize("target", DEVICES if REAL_GPU else ["cuda"])
@pytest.mark.parametrize("kind", KINDS)
def test_on_the_device(kind, target):
    assert_right_on_device(kind, None, target)


@pytest.mark.parametrize("kind", ["float16", "int8"])
def test_turings_instructions(kind):
    require_simulated_cuda()
    assert_right_on_device(kind, "sm_75", "cuda")


@pytest.mark.parametrize("architecture", MATRIX_INSTRUCTIONS)
@pytest.mark.parametrize("kind", ["float16", "int8"])
def test_the_interpreter_models_lane_layouts(kind, architecture):
    module = scheduled(kind, target_for(architecture), architecture)
    assert has(module, device.MatrixOp)
    assert_right(kind, lambda inputs: interpret(module, inputs))


@pytest.mark.parametrize("architecture", ["sm_80", "gfx942"])
def test_the_interpreter_models_shuffles(architecture):
    module = scheduled("rows", target_for(architecture), architecture)
    assert all(has(kernel, device.ShuffleOp) for kernel in kernels_of(module)[:2])
    assert_right("rows", lambda inputs: interpret(module, inputs))


@pytest.mark.parametrize(("seed", "kind"), list(enumerate(["float16", "int8", "attention", "rows", "products"])))
def test_drawn_schedules(seed, kind):
    require_simulated_cuda()
    module = scheduled(kind, "cuda", "sm_80", extra={"loops": [DrawSchedules(seed)]})
    model = lowerdeck.compile(module, "cuda")
    assert_right(kind, lambda inputs: model(*inputs))


@settings(max_examples=12, derandomize=True, deadline=None, database=None)
@given(st.integers(1, 3), st.integers(8200, 20000), st.sampled_from(["add", "max", "min", "product"]))
def test_split_reductions_keep_results(rows, length, kind):
    x, w = random_array(I32, rows, length), random_array(I32, length, 5)
    build = lambda g, x: x @ g.constant(w) if kind == "product" else x.reduce(kind, [1])
    whole = after(pipeline(SetTarget("cuda"), until="loops"), module_of(build, tensor(I32, rows, length)))
    split = after([SplitReductions()], whole)
    assert len(list(loop.maps_of(split))) == len(list(loop.maps_of(whole))) + 1
    want = x @ w if kind == "product" else {"add": np.add, "max": np.maximum, "min": np.minimum}[kind].reduce(x, 1, I32)
    np.testing.assert_array_equal(interpret(split, [x])[0].reshape(want.shape), want)


@pytest.mark.parametrize("architecture", MATRIX_INSTRUCTIONS)
def test_matrix_instructions_are_for_float16_and_int8_alone(architecture):
    for dtype, wanted in zip((F16, I8, F32), (*MATRIX_INSTRUCTIONS[architecture], None)):
        used = set(re.findall(r"\b(?:mma\.sync|v_mfma|v_wmma)\S*", assembly(product(architecture, dtype, 128))))
        assert used == ({wanted} if wanted else set())


@pytest.mark.parametrize("architecture", [*CUDA_PROFILES, *ROCM_PROFILES])
def test_every_architecture_assembles_without_spills(architecture):
    """Between them they take every kind."""
    number = [*CUDA_PROFILES, *ROCM_PROFILES].index(architecture)
    usage = RESOURCES["usage_of"](model_of(list(KINDS)[number % len(KINDS)])[0], architecture)
    assert usage and [one for one in usage if one.spilled_bytes or not one.registers] == []


def test_the_report_notices_a_stack():
    ptx = """.version 7.0 .target sm_80 .address_size 64
    .visible .entry k(.param .u64 p) .maxntid 32 { .local .b32 row[64]; .reg .b64 %a<3>; .reg .b32 %r;
    ld.param.u64 %a0, [p]; ld.global.u64 %a1, [%a0]; mov.u64 %a2, row; add.u64 %a2, %a2, %a1; st.local.u32 [%a2], 1;
    ld.local.u32 %r, [row]; st.global.u32 [%a0], %r; ret; }"""
    assert RESOURCES["nvidia_usage"](ptx, "sm_80")[0].spilled_bytes == 256


@pytest.mark.parametrize("dtype", [F32, F16, I8], ids=str)
def test_a_product_loads_whole_vectors_with_narrow_indices(dtype):
    ptx = assembly(product("sm_80", dtype, 2048))
    assert set(re.findall(r"ld\.global\S*", ptx)) <= {"ld.global.nc.v4.b32", "ld.global.nc.v2.b64"}
    assert "ld.global" in ptx and not re.search(r"(mul\.lo|div|rem)\.[su]64", ptx)


def bank_conflicts(addresses, itemsize):
    """For each item, the bytes at which its elements start. From the CUDA guide: there are 32 banks of four bytes, and
    items are served 128 bytes at a time. Gives the most words that one bank must supply at once."""
    addresses, width = np.sort(addresses, axis=1), itemsize
    while width < 16 and (step := width // itemsize) < addresses.shape[1]:
        if (addresses[:, step :: 2 * step] - addresses[:, :: 2 * step] != width).any():
            break
        width *= 2
    starts, together = addresses[:, :: width // itemsize], min(32, 128 // width)
    words = starts.T.reshape(-1, together, 1) // 4 + np.arange(-(-width // 4))
    return max(np.bincount(np.unique(served) % 32).max() for served in words)


def test_the_count_of_bank_conflicts():
    items = np.arange(32)[:, None]
    assert [bank_conflicts(items * stride, 4) for stride in (0, 4, 8, 128, 132)] == [1, 1, 2, 32, 1]
    assert [bank_conflicts(items * stride + [0, 4, 8, 12], 4) for stride in (16, 32)] == [1, 2]


@pytest.mark.parametrize("dtype", [F32, F16, I8], ids=str)
def test_tiles_are_doubled_and_free_of_bank_conflicts(dtype, monkeypatch):
    options, worst, run_op = {"accumulator": I32} if dtype == I8 else {}, {}, WorkGroupRun.run_op
    source = module_of(lambda g, a, b: a.apply(nn.MatmulOp, b, **options), *[tensor(dtype, 2048, 2048)] * 2)
    planned = after([*pipeline(SetTarget("cuda", profile="sm_80"), until="loops"), ChooseSchedules()], source)
    (schedule,) = [kernel.attributes[loop.SCHEDULE_KEY] for kernel in loop.maps_of(planned)]
    assert schedule.data.buffers == 2

    def counting(self, points, op):
        if isinstance(op, simd.LoadOp | simd.StoreOp) and isinstance(op.buffer.owner, device.LocalOp):
            tile = simd.tile_of(op.result) if op.results else op.tile
            size, offsets = simd.dtype_of(op.buffer).itemsize, self._in_tile(points, op.offset, tile)
            first_warp = np.broadcast_to(offsets, (points.count, *tile))[:32].reshape(32, -1)
            worst[op] = max(worst.get(op, 0), bank_conflicts(first_warp * size, size))
        run_op(self, points, op)

    small = module_of(lambda g, a, b: a.apply(nn.MatmulOp, b, **options), *[tensor(dtype, 128, 128)] * 2)
    small = after(pipeline(SetTarget("cuda", profile="sm_80"), until="loops"), small)
    next(iter(loop.maps_of(small))).attributes[loop.SCHEDULE_KEY] = schedule
    monkeypatch.setattr(WorkGroupRun, "run_op", counting)
    interpret(
        after(pipeline(SetTarget("cuda", profile="sm_80"), done="loops"), small), [random_array(dtype, 128, 128)] * 2
    )
    assert len(worst) >= 4 and set(worst.values()) == {1}, [(str(op), n) for op, n in worst.items() if n > 1]


@pytest.mark.parametrize(
    "body",
    [
        "y = Attention(q, k, v)",
        "y = Attention<is_causal=1>(q, k, v)",
        """t = Transpose<perm=[0, 1, 3, 2]>(k) p = MatMul(q, t) s = Mul(p, scale) w = Softmax<axis=-1>(s)
        nan = IsNaN(w) safe = Where(nan, zero, w) y = MatMul(safe, v)""",
    ],
    ids=["operator", "causal", "as PyTorch exports it"],
)
def test_attention_is_one_kernel(body):
    require_simulated_cuda()
    kind, inputs = "float[2, 4, 80, 32]", [random_array(F32, 2, 4, 80, 32, seed=seed) for seed in range(3)]
    text = f"m ({kind} q, {kind} k, {kind} v) => ({kind} y) {{ {body} }}"
    source = from_text(text, opset=23, scale=np.float32(32**-0.5), zero=np.float32(0))
    model = lowerdeck.compile(source, "cuda")
    *scalings, last = model.executable.program.launches
    assert last.strategy == "attention" and all(int(launch.operations) == inputs[0].size for launch in scalings)
    np.testing.assert_allclose(
        model(*inputs), ReferenceEvaluator(source).run(None, dict(zip("qkv", inputs)))[0], atol=1e-5
    )


@pytest.mark.parametrize(
    "build",
    [
        lambda g, x: x.apply(nn.SortOp, x > -1, count=x.shape[0], descending=False),
        lambda g, x: x.apply(nn.SortOp, x > -1, count=10, descending=True),
        lambda g, x: x.apply(nn.ScanOp, kind="add", axis=0),
        lambda g, x: g.true_positions(x > 0),
        lambda g, x: x.apply(nn.ScatterOp, x, (x % 7).cast("int64"), axis=0, combine="set"),
        lambda g, x: x.reduce("add", [0]),
    ],
    ids=["sort", "top", "scan", "compaction", "scatter", "sum"],
)
def test_no_work_item_takes_a_whole_row(build):
    """With fixed sizes, a loop's trips are in the IR."""
    count = 1 << 18
    module = lowered("sm_80", build, tensor(F32, count))
    assert max(map(most_trips, kernels_of(module))) <= count // 64


def most_trips(op):
    inner = max((most_trips(child) for region in op.regions for child in region.ops), default=1)
    return inner * (op.trips if isinstance(op, loop.ForOp | loop.UnorderedOp) else 1)


@pytest.mark.parametrize("target", ["opencl", "rocm"])
def test_an_instruction_that_the_device_lacks_is_refused(target):
    module = product("sm_80", F16, 64)
    module.attributes |= after([SetTarget(target)], module_of(lambda g, x: x, tensor(F32, 1))).attributes
    with pytest.raises(lowerdeck.UnsupportedError, match=r"mma\.m16n8k16\.f16, which this target's device lacks"):
        lowerdeck.compile(module, target)
