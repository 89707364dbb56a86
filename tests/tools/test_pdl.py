"""PDL patterns on our ops, through `--load`."""

import lowerdeck
import numpy as np
import pytest
import small_models as models
from commands import command

SWAP_TWICE = """
  %x = pdl.operand
  %narrow = pdl.type
  %wide = pdl.type
  %perm = pdl.attribute = [1, 0]
  %inner = pdl.operation "nn.transpose" (%x : !pdl.value) {"perm" = %perm} -> (%narrow : !pdl.type)
  %between = pdl.result 0 of %inner
  %root = pdl.operation "nn.transpose" (%between : !pdl.value) {"perm" = %perm} -> (%wide : !pdl.type)
  pdl.rewrite %root { pdl.replace %root with (%x : !pdl.value) }
"""
HALVE = """
  %x = pdl.operand
  %divisor = pdl.operand
  %type = pdl.type
  %two = pdl.attribute = 2
  %root = pdl.operation "nn.div" (%x, %divisor : !pdl.value, !pdl.value) -> (%type : !pdl.type)
  pdl.apply_native_constraint "is_filled_with"(%divisor, %two : !pdl.value, !pdl.attribute)
  pdl.rewrite %root {
    %data = pdl.attribute = #nn.array<f32 = [0.5]>
    %constant = pdl.operation "nn.constant" {"data" = %data}
    %half = pdl.result 0 of %constant
    %new = pdl.operation "nn.mul" (%x, %half : !pdl.value, !pdl.value)
    pdl.replace %root with %new
  }
"""
SQUARE_ROOTS = """
  %x = pdl.operand
  %type = pdl.type
  %root = pdl.operation "simd.sqrt" (%x : !pdl.value) -> (%type : !pdl.type)
  pdl.rewrite %root {
    %new = pdl.operation "simd.neg" (%x : !pdl.value) -> (%type : !pdl.type)
    pdl.replace %root with %new
  }
"""
TRANSPOSES = "t = Transpose(x) y = Transpose(t)"
X = np.float32([[1, 2, 3], [4, 5, 6]])


@pytest.fixture
def apply(tmp_path):
    def run(pattern, nodes=TRANSPOSES, before=""):
        (tmp_path / "mine.mlir").write_text(f"pdl.pattern : benefit(1) {{{pattern}}}")
        model = models.from_text(f"m (float[2, 3] x) => (float[2, 3] y) {{ {nodes} }}", two=X[0, 1], three=X[0, 2])
        path = models.saved(model, tmp_path / "m.onnx")
        return command("lowerdeck-opt", path, "--load", tmp_path / "mine.mlir", "-p", f"{before}mine")

    return run


@pytest.mark.parametrize(
    ("perm", "left"), [("[1, 0]", 0), ("array<i64: 1, 0>", 0), ("#nn.param<[1, 0]>", 0), ("[0, 1]", 2)]
)
def test_a_parameter_is_matched_by_its_value(apply, perm, left):
    result = apply(SWAP_TWICE.replace("[1, 0]", perm))
    assert result.status == 0 and result.out.count("nn.transpose") == left


def test_constants_are_matched_and_built(apply):
    text = apply(HALVE, "a = Div(x, two) y = Div(a, three)").out
    assert text.count("nn.div") == text.count("nn.mul") == 1
    np.testing.assert_array_equal(lowerdeck.compile(text.encode(), "interp")(X), X / 2 / 3)


def test_scalar_ops(apply):
    text = apply(SQUARE_ROOTS, "y = Sqrt(x)", "loops,").out
    np.testing.assert_array_equal(lowerdeck.compile(text.encode())(X), -X)


@pytest.mark.parametrize(
    ("nodes", "left"), [(TRANSPOSES, 0), ("t = Transpose(x) u = Transpose(t) s = ReduceSum(t) y = Add(u, s)", 2)]
)
def test_has_one_use(apply, nodes, left):
    constraint = 'pdl.apply_native_constraint "has_one_use"(%between : !pdl.value)\n  pdl.rewrite'
    assert apply(SWAP_TWICE.replace("pdl.rewrite", constraint), nodes).out.count("nn.transpose") == left


@pytest.mark.parametrize(
    ("pattern", "old", "new", "message"),
    [
        (SWAP_TWICE, "nn.transpose", "nn.transposed", "there is no op named 'nn.transposed'"),
        (SWAP_TWICE, '"perm"', '"order"', "nn.transpose has no parameter 'order'; it has [perm]"),
        (SWAP_TWICE, " -> (%wide : !pdl.type)", " -> (%wide, %wide : !pdl.type, !pdl.type)", "1 result types, not 2"),
        (SWAP_TWICE, "[1, 0]", "unit", "is not the value of a parameter"),
        (SWAP_TWICE, "rewrite %root", "rewrite %inner", "does not feed its root"),
        (
            SWAP_TWICE,
            "with (%x",
            "with (%between",
            "what replaces nn.transpose is tensor<3x2xf32>, not tensor<2x3xf32>",
        ),
        (HALVE, "is_filled_with", "is_two", "there is no constraint 'is_two'"),
        (HALVE, ' {"data" = %data}', "", "a new nn.constant needs the parameter 'data'"),
        (
            HALVE,
            "pdl.result 0 of %constant",
            "pdl.results 0 of %constant -> !pdl.value",
            "pdl.results is not supported",
        ),
    ],
    ids=lambda value: "" if "\n" in value else None,
)
def test_a_mistake_is_named(apply, pattern, old, new, message):
    result = apply(pattern.replace(old, new))
    assert result.status == 1 and "the pattern 'mine'" in result.err and message in result.err
