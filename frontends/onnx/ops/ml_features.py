"""The operators of `ai.onnx.ml` that prepare features."""

import numpy as np

from ....dialects import nn
from ....dialects.nn import Graph, Value
from ....errors import UnsupportedError
from ....symbolic import sizes
from ....tensors import dtypes
from ....tensors.dtypes import F32, I32, I64
from ..node import Node
from ..registry import converter
from .ml_scores import INTEGER_LABELS, ML, NO_STRINGS, feature_rows

_NUMBERS_FOR_STRINGS = "turn the strings into numbers outside the model, and export it for those"


def _per_feature(node: Node, x: Value, numbers: list[float] | list[int], name: str) -> Value:
    """An attribute that holds one number for all features, or one for each."""
    if len(numbers) == 1:
        return x.graph.constant(numbers[0], x.dtype)
    node.expect(x.rank, f"its {name} must be one number")
    x.graph.require(len(numbers), x.shape[-1], f"its {name} has {{0}} entries for {{1}} features", equal=True)
    return x.graph.constant(numbers, x.dtype)


@converter("Scaler", domain=ML)
def scaler(graph: Graph, node: Node) -> Value:
    x = node.input(0)
    x = x if dtypes.is_float(x.dtype) else x.cast(F32)
    offset = _per_feature(node, x, node.reals("offset", [0.0]), "offset")
    return ((x - offset) * _per_feature(node, x, node.reals("scale", [1.0]), "scale")).cast(F32)


@converter("Normalizer", domain=ML)
def normalizer(graph: Graph, node: Node) -> Value:
    """MAX is the largest value, and not the largest magnitude. A row whose norm is zero stays as it is."""
    x, kind = feature_rows(node), node.choice("norm", "MAX", "L1", "L2")
    if kind == "MAX":
        norm = graph.select(x.equal(x), x, -np.inf).reduce("max", [1])
    else:
        norm = abs(x).reduce("add", [1]) if kind == "L1" else (x * x).reduce("add", [1]).apply(nn.SqrtOp)
    return (x / graph.select(norm.equal(0), 1, norm)).reshape(node.input(0).shape)


@converter("Imputer", domain=ML)
def imputer(graph: Graph, node: Node) -> Value:
    x = node.input(0)
    if dtypes.is_float(x.dtype):
        node.ignore("replaced_value_int64")
        name, missing = "imputed_value_floats", node.real("replaced_value_float", 0.0)
        values = node.reals(name)
    else:
        node.ignore("replaced_value_float")
        name, missing = "imputed_value_int64s", node.integer("replaced_value_int64", 0)
        values = node.integers(name)
    return graph.select(~x.equal(x) if np.isnan(missing) else x.equal(missing), _per_feature(node, x, values, name), x)


@converter("Binarizer", domain=ML)
def binarizer(graph: Graph, node: Node) -> Value:
    x, threshold = node.input(0), node.real("threshold", 0.0)
    if not dtypes.is_float(x.dtype):
        return (x.cast(F32) > threshold).cast(x.dtype)
    graph.require_all(x.equal(x), "a feature is NaN, which is on neither side of the threshold")
    return (x > threshold).cast(x.dtype)


@converter("ArrayFeatureExtractor", domain=ML, limits=NO_STRINGS)
def array_feature_extractor(graph: Graph, node: Node) -> Value:
    try:
        x = node.input(0)
    except UnsupportedError as error:  # exporters look the class's label up with this operator
        raise node.unsupported(error.message, INTEGER_LABELS if "string" in error.message else error.way_out) from None
    positions = node.input(1).flatten()
    graph.require_all(positions >= 0, "an index is negative")
    node.expect(x.rank, "it takes features, and not a scalar")
    return x.with_rank(max(x.rank, 2)).gather(positions, axis=-1)


@converter("FeatureVectorizer", domain=ML)
def feature_vectorizer(graph: Graph, node: Node) -> Value:
    """Each input is cut, or filled with zeros, to its stated width."""
    inputs, widths, parts = node.inputs(), node.integers("inputdimensions"), []
    node.expect(len(widths) == len(inputs) > 0 and min(widths) >= 0, "it needs a width for each input")
    for x, width in zip(inputs, widths):
        x = x.with_rank(max(x.rank, 2))
        x = x.reshape([x.shape[0], sizes.product(x.shape[1:])]).cast(F32)
        parts.append(x.pad([(0, 0), (0, width - x.shape[1])]))
    return graph.concat(parts, 1)


def _looked_up(x: Value, keys: np.ndarray, values: np.ndarray, default: np.ndarray) -> Value:
    """Maps keys to values by binary search. The last of equal keys wins, and a key of NaN matches NaN."""
    graph, result = x.graph, x.graph.full(x.shape, default, values.dtype)
    keys, last = np.unique(keys[::-1], return_index=True)
    values = values[::-1][last]
    if len(keys) and np.isnan(keys[-1]):
        result, keys = graph.select(x.equal(x), result, values[-1]), keys[:-1]
    if not len(keys):
        return result
    table, position = graph.constant(keys), graph.constant(0, I32)
    for bit in reversed(range((len(keys) - 1).bit_length())):
        further = (position + (1 << bit)).minimum(len(keys) - 1)
        position = graph.select(table.gather(further, clamp=True) <= x, further, position)
    is_found = table.gather(position, clamp=True).equal(x)
    return graph.select(is_found, graph.constant(values).gather(position, clamp=True), result)


def _refuse_strings(node: Node, *names: str) -> None:
    if any(node.strings(name, []) for name in names):
        raise node.unsupported("tensors of type string are not supported", _NUMBERS_FOR_STRINGS)


def _encoder_table(node: Node, name: str) -> np.ndarray:
    if node.has(f"{name}_tensor"):
        return node.tensor(f"{name}_tensor").ravel()
    if node.has(f"{name}_floats"):
        return np.array(node.reals(f"{name}_floats"), F32)
    return np.array(node.integers(f"{name}_int64s"), I64)


@converter("LabelEncoder", domain=ML, since=2, limits=NO_STRINGS)
def label_encoder(graph: Graph, node: Node) -> Value:
    _refuse_strings(node, "keys_strings", "values_strings")
    x, keys, values = node.input(0), _encoder_table(node, "keys"), _encoder_table(node, "values")
    node.expect(len(keys) == len(values), "it needs a value for each key")
    node.expect(keys.dtype == x.dtype, f"its keys are {keys.dtype}, but its input is {x.dtype}")
    node.ignore("default_string", "default_float", "default_int64")
    listed = node.real("default_float", -0.0) if dtypes.is_float(values.dtype) else node.integer("default_int64", -1)
    default = node.tensor("default_tensor", np.array(listed)).astype(values.dtype)
    node.expect(default.size == 1, "its default_tensor must have one element")
    if node.opset < 4:  # the spec does not say there which of equal keys counts, and ONNX Runtime takes the first
        keys, values = keys[::-1], values[::-1]
    return _looked_up(x, keys, values, default.reshape([]))


@converter("OneHotEncoder", domain=ML, limits=NO_STRINGS)
def one_hot_encoder(graph: Graph, node: Node) -> Value:
    _refuse_strings(node, "cats_strings")
    x, categories = node.input(0), np.array(node.integers("cats_int64s"), I64)
    places = np.arange(len(categories), dtype=I32)
    place = _looked_up(x.cast(I64), categories, places, np.array(-1))
    if dtypes.is_float(x.dtype):
        place = graph.select(x.equal(x), place, -1)
    if not node.flag("zeros", True):
        graph.require_all(place >= 0, "a value is not one of the categories")
    return place.unsqueeze([-1]).equal(places).cast(F32)
