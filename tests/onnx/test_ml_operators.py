"""The linear models, SVMs and preparing operators of `ai.onnx.ml`, against ONNX Runtime."""

import lowerdeck
import numpy as np
import pytest
from ml_models import edge_rows, ml_node, on_targets
from onnx import ValueInfoProto, helper, numpy_helper
from onnx_models import Fed, assert_close, assert_matches_peer, floats, noise, one_node, peer

ROWS, EDGES = noise(40, 5), edge_rows(40)
INTEGERS = np.random.default_rng(0).integers(-3, 9, (40, 5))
TRANSFORMS = ("NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO")
KERNELS = ("LINEAR", "POLY", "RBF", "SIGMOID")


def linear(op_type, count, x=ROWS, **attributes):
    return ml_node(op_type, x, **{"coefficients": noise(count * 5), "intercepts": noise(count)} | attributes)


def kernel(kind, count, shift=0):
    return {"kernel_type": kind, "kernel_params": [0.3, 0.5, 3.0], "support_vectors": noise(count * 5) + shift}


def svc(per_class, kind="RBF", probabilities=False, x=ROWS, **attributes):
    count, total = len(per_class), sum(per_class)
    pairs = count * (count - 1) // 2
    attributes |= {"prob_a": -2 - abs(noise(pairs)), "prob_b": noise(pairs) / 3} if probabilities else {}
    attributes |= {"coefficients": noise((count - 1) * total), "rho": noise(pairs) / 9, "vectors_per_class": per_class}
    return ml_node("SVMClassifier", x, classlabels_ints=range(9, 9 - count, -1), **kernel(kind, total), **attributes)


def svr(kind, shift=0, **attributes):
    attributes |= {"n_supports": 7, "coefficients": noise(7), "rho": [0.1]}
    return ml_node("SVMRegressor", ROWS + shift, **kernel(kind, 7, shift), **attributes)


def primal(op_type, coefficients, **attributes):
    return ml_node(op_type, ROWS, coefficients=coefficients, rho=[0.2], kernel_params=[0.0] * 3, **attributes)


def tensor(values, dtype):
    return numpy_helper.from_array(np.array(values, dtype))


CASES = {
    "scaler": ml_node("Scaler", ROWS, offset=noise(5), scale=noise(5) + 2),
    "scaler of integers": ml_node("Scaler", INTEGERS, offset=[0.5], scale=[3.0]),
    "scaler of doubles": ml_node("Scaler", ROWS.astype(float) + 1e8, offset=[1e8], scale=[3.0]),
    **{f"norm {n}": ml_node("Normalizer", np.r_[ROWS, ROWS[:1] * 0, -abs(ROWS)], norm=n) for n in ("MAX", "L1", "L2")},
    "norm of a vector": ml_node("Normalizer", INTEGERS[0], norm="L2"),
    "norm beside NaN": ml_node("Normalizer", floats([np.nan, 2, 1]), norm="MAX"),
    "imputer of NaN": ml_node("Imputer", EDGES, imputed_value_floats=noise(5), replaced_value_float=np.nan),
    "imputer of zero": ml_node("Imputer", EDGES, imputed_value_floats=[9.0], replaced_value_float=0.0),
    "imputer of integers": ml_node("Imputer", INTEGERS, imputed_value_int64s=range(5), replaced_value_int64=-1),
    "binarizer": ml_node("Binarizer", INTEGERS.astype(np.float32), threshold=2.0),
    "extractor": ml_node("ArrayFeatureExtractor", noise(2, 3, 5), np.array([[4, 0], [0, 2]])),
    "extractor of a vector": ml_node("ArrayFeatureExtractor", INTEGERS[0], np.array([[4], [1]])),
    "vectorizer": ml_node("FeatureVectorizer", *[Fed(INTEGERS)] * 3, inputdimensions=[5, 2, 7]),
    "one-hot": ml_node("OneHotEncoder", INTEGERS, cats_int64s=[4, -1, 0, 7, 2]),
    "one-hot of floats": ml_node("OneHotEncoder", floats(1.5, -0.5, 7, np.nan), cats_int64s=[1, 0]),
    "labels": ml_node("LabelEncoder", INTEGERS, keys_int64s=[5, -2, 7, 0, 5, 3], values_floats=noise(6)),
    "one label": ml_node("LabelEncoder", INTEGERS, keys_int64s=[5], values_int64s=[1], default_int64=9),
    "labels of floats": ml_node(
        "LabelEncoder", EDGES.round(), version=4, keys_floats=[1, np.nan, 0, np.inf, -2.0], values_int64s=range(5)
    ),
    "labels in tensors": ml_node(
        "LabelEncoder",
        INTEGERS.astype(float),
        version=4,
        keys_tensor=tensor([3, 1, 2], float),
        values_tensor=tensor([0.1, 0.2, 0.3], float),
        default_tensor=tensor([7], float),
    ),
    **{
        f"regressor {n} {t}": linear("LinearRegressor", n, targets=n, post_transform=t)
        for n in (1, 3)
        for t in TRANSFORMS
    },
    "probit": linear("LinearRegressor", 2, ROWS / 30, targets=2, intercepts=[0.3, 0.8], post_transform="PROBIT"),
    **{
        f"classifier {n} {t}": linear("LinearClassifier", n, classlabels_ints=[8, 3, 5][: max(n, 2)], post_transform=t)
        for n in (1, 2, 3)
        for t in TRANSFORMS
    },
    "classifier of one row": linear("LinearClassifier", 3, INTEGERS[0], classlabels_ints=[8, 3, 5], multi_class=1),
    **{f"svr {kind}": svr(kind) for kind in KERNELS},
    "svr far from zero": svr("RBF", shift=1000),
    "one-class svm": svr("RBF", one_class=1),
    "primal svr": primal("SVMRegressor", noise(5)),
    "primal svc": primal("SVMClassifier", noise(15), classlabels_ints=[4, 2, 3]),
    "primal svc of two": primal("SVMClassifier", noise(10), classlabels_ints=[4, 2]),
    **{f"svc {kind}": svc([3, 1, 5, 2], kind) for kind in KERNELS},
    **{f"svc {len(n)} {t}": svc(n, post_transform=t) for n in ([3, 4], [2, 2, 3]) for t in TRANSFORMS},
    "probabilities of two": svc([3, 4], probabilities=True),
    "probabilities": svc([3, 1, 5, 2], probabilities=True),
    "certain probabilities": svc([3, 1, 5, 2, 2], "POLY", probabilities=True, x=ROWS * 2),
}
COMPILED = ["norm L2", "imputer of NaN", "vectorizer", "one-hot", "probit", "svr POLY", "classifier 1 LOGISTIC"]


@pytest.mark.parametrize(("name", "target"), on_targets(CASES, COMPILED, ["labels of floats", "probabilities"]))
def test_operators_match_onnx_runtime(name, target):
    assert_matches_peer(*CASES[name], target=target)


@pytest.mark.parametrize(
    ("case", "message"),
    [
        (ml_node("OneHotEncoder", INTEGERS, cats_int64s=[1, 2], zeros=0), "not one of the categories"),
        (ml_node("Binarizer", EDGES), "NaN"),
        (ml_node("ArrayFeatureExtractor", ROWS, np.array([-1])), "negative"),
        (ml_node("ArrayFeatureExtractor", ROWS, np.array([5])), "out of range"),
        (ml_node("Scaler", ROWS, offset=[1.0, 2.0], scale=[1.0, 2.0]), "2 entries for 5 features"),
        (linear("LinearRegressor", 1, Fed(noise(2, 4), [1])), "takes 5 features, but a row has 4"),
        (linear("LinearClassifier", 2, classlabels_strings=["no", "yes"]), "strings.*'nocl': True"),
        (one_node("ArrayFeatureExtractor", ["a", "b"], Fed([0]), domain="ai.onnx.ml"), "string.*'nocl': True"),
        (ml_node("LabelEncoder", INTEGERS, keys_int64s=[1], values_strings=["a"]), "string.*into numbers"),
    ],
)
def test_bad_input_is_an_error(case, message):
    with pytest.raises(lowerdeck.LowerdeckError, match=f"(?s)the_node.*{message}"):
        lowerdeck.compile(case[0], target="interp").run(case[1])


def test_zipmap_is_refused_with_ways_out_that_work():
    model, feeds = linear("LinearClassifier", 2, classlabels_ints=[0, 1])
    want = peer(model, feeds)
    model.graph.node.append(
        helper.make_node("ZipMap", ["out1"], ["maps"], domain="ai.onnx.ml", classlabels_int64s=[0, 1])
    )
    model.graph.output[1].CopyFrom(ValueInfoProto(name="maps"))
    with pytest.raises(lowerdeck.LowerdeckError, match=r"'zipmap': False.*zipmap=False.*'out1' with outputs="):
        lowerdeck.compile(model, target="interp")
    assert_close(lowerdeck.compile(model, target="interp", outputs=["out0", "out1"]).run(feeds), want)
