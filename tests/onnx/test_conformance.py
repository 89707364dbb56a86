"""A sample of ONNX's own node tests through the standard backend interface, and the table of operators."""

import re
import warnings
from pathlib import Path

import numpy as np
import onnx
import pytest
from lowerdeck import LowerdeckError
from lowerdeck.frontends.onnx import backend, registry, support_table
from onnx.backend.test.case.node import collect_testcases
from onnx_models import floats, parsed

from targets import TARGETS

# They expect the draws of numpy's generator, lose the value that they expect, or count what hangs beyond the padding.
NOT_BY_THE_SPEC = r"bernoulli|training_dropout(?!_zero)|small_log_probability.*expanded|3d_dilations_large.*is_1.*True"
REFUSED = re.findall(r"^\w+", Path(__file__).with_name("refused_node_tests.txt").read_text(encoding="utf-8"), re.M)
NARROW_RTOL = {"float16": 2**-8, "bfloat16": 2**-6}


@pytest.fixture(scope="module")
def node_tests():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return sorted(
            (test for test in collect_testcases() if not re.search(NOT_BY_THE_SPEC, test.name)), key=lambda t: t.name
        )


def as_numpy(value):
    if isinstance(value, list | tuple):
        return [as_numpy(item) for item in value]
    if isinstance(value, onnx.TensorProto):
        return onnx.numpy_helper.to_array(value)
    return None if value is None else np.asarray(value)


def agrees(got, want, rtol, atol):
    if not isinstance(want, np.ndarray):
        return got is None if want is None else all(agrees(*pair, rtol, atol) for pair in zip(got, want, strict=True))
    if (got.dtype, got.shape) != (want.dtype, want.shape) or want.dtype.kind in "iub":
        return got.dtype == want.dtype and np.array_equal(got, want)
    rtol = max(rtol, NARROW_RTOL.get(want.dtype.name, 0))
    return np.allclose(got.astype(float), want.astype(float), rtol, atol, equal_nan=True)


@pytest.mark.parametrize("target", TARGETS)
def test_node_tests_pass_unless_listed_as_refused(node_tests, target):
    sample, wrong, refused = node_tests[:: {"interp": 1, "cpu": 29}.get(target, 131)], [], []
    for test in sample:
        atol = 1e-3 if re.match("test_(dft|stft)", test.name) else test.atol  # zeros among values in the hundreds
        try:
            prepared = backend.prepare(test.model, target=target)
            if not all(agrees(prepared.run(as_numpy(x)), as_numpy(y), test.rtol, atol) for x, y in test.data_sets):
                wrong.append(test.name)
        except LowerdeckError:
            refused.append(test.name)
    assert wrong == []
    assert refused == [test.name for test in sample if test.name in REFUSED]


@pytest.mark.skipif(onnx.defs.onnx_opset_version() != registry.NEWEST_OPSET, reason="each onnx has its own node tests")
def test_each_listed_refusal_is_a_node_test(node_tests):
    assert set(REFUSED) <= {test.name for test in node_tests}


def test_the_backend_runs_a_node_and_judges_a_model():
    node = onnx.helper.make_node("Sub", ["a", "b"], ["c"])
    assert backend.run_node(node, [floats(3), floats(1)], target="interp")["c"].tolist() == [2]
    models = [parsed(f"m (float[] x) => (float[] y) {{ y = {name}(x) }}") for name in ("Neg", "Mystery")]
    assert [backend.is_compatible(model) for model in models] == [True, False]
    assert backend.supports_device("CPU") and not backend.supports_device("CUDA")


@pytest.mark.skipif(onnx.defs.onnx_opset_version() != registry.NEWEST_OPSET, reason="the table lists ONNX's schemas")
def test_the_table_of_operators_is_current():
    page = (Path(__file__).parents[2] / "docs/onnx-operators.md").read_text(encoding="utf-8")
    assert page.endswith(support_table.table())
