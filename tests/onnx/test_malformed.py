"""Mutated models end in a module or a LowerdeckError. For a long run: `python tests/onnx/test_malformed.py COUNT`."""

import contextlib
import random
import sys
import warnings

import lowerdeck
import onnx
from onnx.backend.test.case.node import collect_testcases

NUMBERS = [0, 1, -1, 2, 3, -2, 5, 7, 33, 1000, 2**31, 2**40, 2**63 - 1, -(2**63)]
REALS = [0.0, -1.0, 0.5, 1e30, 1e-30, float("nan"), float("inf")]


def seeds():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        tests = sorted(collect_testcases(), key=lambda test: test.name)
    by_operator = {}
    for test in tests:
        if len(test.model.graph.node) < 20:
            by_operator.setdefault(test.model.graph.node[-1].op_type, []).append(test)
    return list(by_operator.values())


def scalar_fields(message):
    """Every place that holds a number or a string, however deep."""
    for field, value in message.ListFields():
        repeated = field.is_repeated
        if repeated:
            yield message, field, "length"
        for position, item in enumerate(value if repeated else [value]):
            if field.message_type:
                yield from scalar_fields(item)
            elif position < 8:
                yield message, field, position if repeated else None


def mutated(families, rng):
    test = rng.choice(rng.choice(families))
    model = onnx.ModelProto.FromString(test.model.SerializeToString())
    for value, data in zip(model.graph.input, test.data_sets[0][0]):
        if rng.random() < 0.4 and 0 < getattr(data, "size", 0) < 100 and data.dtype.kind in "if":
            kind = onnx.helper.np_dtype_to_tensor_dtype(data.dtype)
            model.graph.initializer.append(onnx.helper.make_tensor(value.name, kind, data.shape, data.ravel()))
        for dim in value.type.tensor_type.shape.dim:
            if rng.random() < 0.1:
                dim.dim_param = rng.choice("ab")
    for _ in range(rng.randint(1, 2)):
        places = [place for place in scalar_fields(model.graph) if place[1].name != "name" or rng.random() < 0.2]
        message, field, position = rng.choice(places)
        old = getattr(message, field.name)
        if position == "length":
            old.append(old[-1]) if rng.random() < 0.5 else old.pop(rng.randrange(len(old)))
            continue
        texts = ["", rng.choice(rng.choice(families)).model.graph.node[0].op_type, *(x.name for x in model.graph.input)]
        options = {int: NUMBERS, float: REALS, str: texts, bytes: [b"", b"\xff"]}
        new = rng.choice(options[type(old if position is None else old[position])])
        with contextlib.suppress(ValueError):  # too wide for the field
            setattr(message, field.name, new) if position is None else old.__setitem__(position, new)
    if rng.random() < 0.15:
        model.opset_import[0].version = rng.randrange(30)
    data = bytearray(model.SerializeToString())
    if rng.random() < 0.15:
        data[rng.randrange(len(data))] = rng.randrange(256)
    return bytes(data)


def imports(data):
    try:
        lowerdeck.import_model(data)
    except lowerdeck.LowerdeckError:
        return False
    return True


def test_mutated_models(count=1500):
    families = seeds()
    accepted = sum(imports(mutated(families, random.Random(seed))) for seed in range(count))
    assert 0.05 * count < accepted < 0.8 * count  # the mutations reach both outcomes


if __name__ == "__main__":
    test_mutated_models(int(sys.argv[1]))
