"""Weights of 2 to 16 bits give what ONNX Runtime gives, and take no more room than in their file."""

import lowerdeck
import ml_dtypes
import numpy as np
import onnx
import pytest
from lowerdeck.backends.llvm import emit_assembly
from lowerdeck.passes.pipeline import pipeline
from lowerdeck.passes.target import SetTarget
from lowering import RUNNABLE_CPUS, after, compiled_for, random_array
from small_models import from_text, onnxruntime_outputs

import targets

on_each_target = pytest.mark.parametrize("target", targets.TARGETS)
TERMS = 256


def microsoft(text, **weights):
    model = from_text(text, opset=21, **weights)
    model.opset_import.append(onnx.helper.make_opsetid("com.microsoft", 1))
    return model


def blocks(columns, bits=4, block=32, level=0, has_zeros=False, is_tied=False):
    arrays = {"codes": random_array("uint8", columns, TERMS // block, block * bits // 8)}
    arrays["scales"] = random_array("float32", columns, TERMS // block) / 2**bits
    arrays |= {"zeros": random_array("uint8", columns, -(-TERMS // block * bits // 8))} if has_zeros else {}
    own = f"bits={bits}, block_size={block}"
    product = (
        f"com.microsoft.MatMulNBits<K={TERMS}, N={columns}, {own}, accuracy_level={level}>(x, {', '.join(arrays)})"
    )
    if not is_tied:
        return microsoft(f"m (float[n, {TERMS}] x) => (float[n, {columns}] y) {{ y = {product} }}", **arrays)
    lookup = f"t = Reshape(codes, rows) x = com.microsoft.GatherBlockQuantized<{own}>(t, ids, scales)"
    text = f"m (int64[n] ids) => (float[n, {columns}] y) {{ {lookup} y = {product} }}"
    return microsoft(text, rows=[columns, -1], **arrays)


def whole_steps(rows):
    """Each block of 16 has a largest magnitude of 127 steps, so rounding it to int8 changes nothing."""
    x = random_array("int8", rows, TERMS).clip(-127, 127).astype("float32")
    x[:, ::16] = 127
    return x / 64


def assert_as_onnxruntime(model, source, x):
    (want,) = onnxruntime_outputs(source, {model.inputs[0].name: x})
    np.testing.assert_allclose(model(x), want, atol=2e-5 * np.abs(want).max())


def weight_bytes(model):
    return model.executable.program.weights.size


@on_each_target
@pytest.mark.parametrize("level", [0, 4])
@pytest.mark.parametrize(
    ("bits", "block", "has_zeros"), [(4, 32, False), (4, 128, True), (8, 16, True), (8, 256, False), (2, 32, False)]
)
def test_blocks(bits, block, has_zeros, level, target):
    model = lowerdeck.compile(blocks(75, bits, block, level, has_zeros), target)
    for rows in (1, 2, 13):
        assert_as_onnxruntime(model, blocks(75, bits, block, 0, has_zeros), whole_steps(rows))


@pytest.mark.parametrize("cpu", RUNNABLE_CPUS)
@pytest.mark.parametrize("bits", [4, 8])
def test_blocks_on_each_processor(bits, cpu):
    model = compiled_for(cpu, 2, lowerdeck.import_model(blocks(64, bits, level=4)))
    assert_as_onnxruntime(model, blocks(64, bits), whole_steps(9))


def test_activations_are_rounded_as_onnx_runtime_rounds_them():
    x, rounded = random_array("float32", 5, TERMS), blocks(64, level=4)
    assert_as_onnxruntime(model := lowerdeck.compile(rounded), rounded, x)
    assert np.abs(model(x) - lowerdeck.compile(blocks(64))(x)).max() > 1e-3
    x[2, 7] = np.inf
    assert np.isnan(model(x)).all(1).tolist() == [False, False, True, False, False]


@pytest.mark.parametrize(
    ("cpu", "instruction"), [("cascadelake", "vpdpbusd"), ("x86-64-v3", "vpmaddubsw"), ("cortex-a76", "sdot")]
)
def test_rounded_activations_use_dot_products(cpu, instruction):
    for level in (0, 4):
        module = after(pipeline(SetTarget("cpu", cpu)), lowerdeck.import_model(blocks(64, level=level)))
        assert (instruction in emit_assembly(module)) == (level == 4)


@pytest.mark.parametrize("target", targets.COMPILED)
def test_a_tied_embedding_is_held_once(target):
    source = blocks(512, is_tied=True)
    assert_as_onnxruntime(model := lowerdeck.compile(source, target), source, np.array([0, 511, 77, -3]))
    assert weight_bytes(model) < 1.05 * 512 * TERMS * 5 / 8


@pytest.mark.parametrize("target", targets.COMPILED)
@pytest.mark.parametrize(("dtype", "axis"), [(ml_dtypes.int4, 0), (ml_dtypes.uint4, 1), (np.int8, 1), (np.uint8, 0)])
def test_dequantize_linear_in_blocks(dtype, axis, target):
    limits, order = ml_dtypes.iinfo(dtype), [1 - axis, axis]
    numbers, zeros = (
        np.random.default_rng(n).integers(limits.min, limits.max + 1, (96, n)) for n in (TERMS, TERMS // 32)
    )
    scales = random_array("float32", *zeros.shape)
    body = f"w = DequantizeLinear<axis={axis}, block_size=32>(q, s, z) y = Gemm<transB={axis}>(x, w)"
    arrays = {"q": numbers.astype(dtype), "s": scales, "z": zeros.astype(dtype)}
    text = f"m (float[3, {TERMS}] x) => (float[3, 96] y) {{ {body} }}"
    model = lowerdeck.compile(from_text(text, 21, **{name: x.transpose(order) for name, x in arrays.items()}), target)
    x, weights = random_array("float32", 3, TERMS), (numbers - zeros.repeat(32, 1)) * scales.repeat(32, 1)
    np.testing.assert_allclose(model(x), x @ weights.T, atol=1e-5 * np.abs(x @ weights.T).max())
    assert weight_bytes(model) < 1.1 * numbers.size * (limits.bits + 2) / 8


@pytest.mark.parametrize("target", targets.COMPILED)
@pytest.mark.parametrize("stored", ["float32", "narrow"])
@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_weights_of_16_bits(dtype, stored, target):
    """Also where the file has widened them. The table is both looked up and multiplied."""
    table = random_array("float32", 384, TERMS).astype(dtype)
    wide = table.astype("float32")
    body = "w = Cast<to=1>(table) x = Gather(w, ids) t = Transpose(w) y = MatMul(x, t)"
    source = from_text(
        f"m (int64[n] ids) => (float[n, 384] y) {{ {body} }}", table=wide if stored == "float32" else table
    )
    model, ids = lowerdeck.compile(source, target), np.arange(0, 384, 29)
    np.testing.assert_allclose(model(ids), wide[ids] @ wide.T, atol=1e-3)
    assert weight_bytes(model) < 1.1 * table.nbytes


def test_one_inexact_weight_keeps_them_wide():
    weights = random_array("float32", TERMS, 384).astype(ml_dtypes.bfloat16).astype("float32")
    weights[100, 101] = 1 + 2**-20
    model = lowerdeck.compile(
        from_text(f"m (float[1, {TERMS}] x) => (float[1, 384] y) {{ y = MatMul(x, w) }}", w=weights)
    )
    np.testing.assert_array_equal(model(np.eye(TERMS, dtype="float32")[100:101])[0], weights[100])


def test_a_float16_model_has_no_wide_copy_in_any_phase():
    weights = random_array("float16", TERMS, 384)
    module = lowerdeck.import_model(
        from_text(f"m (float16[n, {TERMS}] x) => (float16[n, 384] y) {{ y = MatMul(x, w) }}", w=weights)
    )
    for step in pipeline(SetTarget("cpu", "x86-64-v3")):
        module = after([step], module)
        assert max(op.data.data.nbytes for op in module.walk() if op.name == "nn.constant") < 1.1 * weights.nbytes, step
