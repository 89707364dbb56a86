"""`precision="bf16"`: factors are rounded to bfloat16 where the machine gains by it, and sums stay float32."""

import lowerdeck
import numpy as np
import pytest
from commands import succeeding
from lowerdeck.backends.interpreter import interpret
from lowerdeck.backends.llvm import emit_assembly
from lowerdeck.machines.cpus import host_cpu
from lowerdeck.passes.pipeline import pipeline
from lowerdeck.passes.precision import allow_bfloat16
from lowerdeck.passes.target import SetTarget
from lowerdeck.targets.gpu import assembly
from lowerdeck.tensors.dtypes import BF16, F32
from lowering import after, random_array
from requirements import require_simulated_cuda
from small_models import from_text, onnxruntime_outputs, saved

ZEN5 = SetTarget("cpu", "znver5")
CASES = {
    "product": ("m (float[n, 70] x) => (float[n, 40] y) { y = MatMul(x, w) }", (19, 70), (70, 40)),
    "convolution": (
        "m (float[1, 16, 9, 9] x) => (float[1, 24, 4, 4] y) { y = Conv<strides=[2, 2]>(x, w) }",
        (1, 16, 9, 9),
        (24, 16, 3, 3),
    ),
}


def case(name, rounds):
    """The model, its input, and what it gives."""
    text, x, w = CASES[name][0], *(random_array(F32, *shape) for shape in CASES[name][1:])
    near = lambda array: array.astype(BF16).astype(F32) if rounds else array
    return from_text(text, w=w), x, onnxruntime_outputs(from_text(text, w=near(w)), {"x": near(x)})[0]


def lowered(source, target):
    allow_bfloat16(module := lowerdeck.import_model(source), "it")
    return after(pipeline(target), module)


@pytest.mark.parametrize("name", CASES)
def test_here(name):
    source, x, want = case(name, rounds=host_cpu().has("avx512bf16"))
    np.testing.assert_allclose(lowerdeck.compile(source, precision="bf16")(x), want, atol=1e-4)
    np.testing.assert_allclose(lowerdeck.compile(source)(x), case(name, rounds=False)[2], atol=1e-4)


@pytest.mark.parametrize("name", CASES)
def test_on_cuda(name):
    require_simulated_cuda()
    source, x, want = case(name, rounds=True)
    np.testing.assert_allclose(lowerdeck.compile(source, "cuda", precision="bf16")(x), want, atol=1e-4)


@pytest.mark.parametrize(
    ("target", "instruction"),
    [
        (SetTarget("cpu", "znver5"), "vdpbf16ps"),
        (SetTarget("cpu", "x86-64-v3"), None),
        (SetTarget("cuda", profile="sm_75"), None),
        (SetTarget("rocm", profile="gfx942"), "v_mfma_f32_16x16x16_bf16"),
        (SetTarget("rocm", profile="gfx1100"), "v_wmma_f32_16x16x16_bf16"),
    ],
    ids=str,
)
def test_only_a_machine_with_an_instruction_rounds(target, instruction):
    source, x, want = case("product", rounds=instruction is not None)
    module = lowered(source, target)
    np.testing.assert_allclose(interpret(module, [x])[0], want, atol=1e-4)
    assert instruction is None or instruction in (emit_assembly if target.kind == "cpu" else assembly)(module)


@pytest.mark.parametrize(("sizes", "terms"), [("40 64 35", 64), ("40 33 35", 33), ("n n n", 37), ("n n n", 1)])
def test_a_product_of_two_activations(sizes, terms):
    rows, inner, columns = sizes.split()
    text = f"m (float[2, {rows}, {inner}] a, float[{inner}, {columns}] b) => (float[?, ?, ?] y) {{ y = MatMul(a, b) }}"
    rows, columns = (terms if size == "n" else int(size) for size in (rows, columns))
    a, b, source = random_array(F32, 2, rows, terms), random_array(F32, terms, columns, seed=1), from_text(text)
    a[0, 0, terms // 2] = np.inf
    want, module = (
        a.astype(BF16).astype(float) @ b.astype(BF16).astype(float),
        lowered(source, SetTarget("cpu", "znver5")),
    )
    np.testing.assert_allclose(interpret(module, [a, b])[0], want, atol=1e-4)
    assert "vdpbf16ps" in emit_assembly(module)
    want = want if host_cpu().has("avx512bf16") else a @ b
    np.testing.assert_allclose(lowerdeck.compile(source, precision="bf16")(a, b), want, atol=1e-4)


def test_an_odd_number_of_channels_gets_one_of_zeros():
    """An infinite pixel reaches only the results whose windows hold it."""
    text = "m (float[1, 3, 9, 12] x) => (float[1, 16, 4, 5] y) { y = Conv<strides=[2, 2]>(x, w) }"
    x, w = (random_array(F32, *shape).astype(BF16).astype(F32) for shape in ((1, 3, 9, 12), (16, 3, 3, 3)))
    x[0, 0, 4, 5] = np.inf
    (want,), module = onnxruntime_outputs(source := from_text(text, w=w), {"x": x}), lowered(source, ZEN5)
    assert "vdpbf16ps" in emit_assembly(module)
    np.testing.assert_allclose(interpret(module, [x])[0], want, atol=1e-4)
    np.testing.assert_allclose(lowerdeck.compile(source, precision="bf16")(x), want, atol=1e-4)


def test_long_attention_uses_the_instruction_too():
    text = """m (float[512, 32] q, float[32, 512] k, float[512, 32] v) => (float[512, 32] y) {
        s = MatMul(q, k) w = Softmax(s) y = MatMul(w, v) }"""
    assert "vdpbf16ps" in emit_assembly(lowered(from_text(text), ZEN5))


def test_it_is_part_of_the_key_of_the_cache(tmp_path, user_cache, no_extensions):
    path = saved(case("product", rounds=False)[0], tmp_path / "m.onnx")
    for flags in ([], ["--precision", "bf16"]):
        succeeding("lowerdeck", "run", path, *flags)
        succeeding("lowerdeck", "check", path, *flags)
    assert len(list(user_cache.rglob("*.ldk"))) == 2
    with pytest.raises(lowerdeck.InputError, match="choose f32 or bf16"):
        lowerdeck.compile(path, precision="half")
