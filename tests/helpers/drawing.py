"""One of ONNX Runtime's own operators, with drawn attributes and inputs, compared with its CPU kernel."""

import zlib
from dataclasses import dataclass, field

import lowerdeck
import numpy as np
from onnx import ModelProto, helper
from onnx_models import Fed, one_node, peer


@dataclass
class Problem:
    model: ModelProto
    feeds: dict
    tolerance: float = 1e-4
    defined: dict = field(default_factory=dict)  # by output: a mask of the elements that the operator specifies
    exact: bool = True  # otherwise a rare quantised value may be one step away, since ties depend on the formula

    def check(self, target):
        want = peer(self.model, self.feeds)
        got = lowerdeck.compile(self.model, target=target).run(self.feeds)
        for position, (ours, theirs) in enumerate(zip(got, want, strict=True)):
            assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape), f"output {position}"
            defined = np.broadcast_to(self.defined.get(position, True), ours.shape)
            ours, theirs = ours[defined].astype(float), theirs[defined].astype(float)
            if self.exact:
                np.testing.assert_allclose(ours, theirs, self.tolerance, self.tolerance, False, f"output {position}")
            else:
                np.testing.assert_allclose(ours, theirs, 0, 1)
                assert (ours != theirs).sum() <= 1 + ours.size // 100


def problem(op_type, *inputs, domain="com.microsoft", **attributes):
    """An attribute that is None is left out."""
    while inputs[-1] is None:
        inputs = inputs[:-1]
    given = {name: value for name, value in attributes.items() if value is not None}
    opset = given.pop("opset") if domain and "opset" in given else None  # an attribute of QLinearSoftmax
    model, feeds = one_node(op_type, *inputs, domain=domain, **given)
    if opset:
        model.graph.node[0].attribute.append(helper.make_attribute("opset", opset))
    return Problem(model, feeds)


class Draw:
    def __init__(self, name, seed):
        self.random = np.random.default_rng([zlib.crc32(name.encode()), seed])

    def pick(self, *choices):
        return choices[self.random.integers(len(choices))]

    def maybe(self, value, chance=0.5):
        return value if self.random.random() < chance else None

    def flag(self):
        """Left out, spelled out as off, or on."""
        return self.pick(None, 0, 1, 1)

    def size(self, low, high):
        return int(self.random.integers(low, high + 1))

    def sizes(self, low, high, count):
        return [self.size(low, high) for _ in range(count)]

    def integers(self, low, high, *shape, dtype=np.int32):
        return self.random.integers(low, high + 1, shape).astype(dtype)

    def floats(self, *shape, scale=1.0):
        return np.asarray(self.random.normal(size=shape) * scale, np.float32)

    def scales(self, *shape):
        return np.asarray(self.random.uniform(0.01, 0.03, shape), np.float32)

    def stored(self, dtype, *shape):
        return self.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, *shape, dtype=dtype)

    def weights(self, dtype, *shape):
        """Seven bits, since ONNX Runtime's products saturate on some processors."""
        return self.integers(-63 if dtype == np.int8 else 0, 63, *shape, dtype=dtype)

    def fed(self, array, *axes):
        """Half of the time, the axes are open."""
        return Fed(array, self.pick((), axes))
