"""Recurrent layers beside LiteRT, over several calls, since their state lasts."""

import lowerdeck
import numpy as np
import pytest
from tflite_models import T, assert_same, check, const, litert, out, single

import targets

BATCH, STEPS, INPUTS, CELLS = 2, 5, 6, 8
TANH, RELU = 4, 1
VARIANTS = {
    "plain": {},
    "coupled, peepholes, clip": {"coupled": True, "peepholes": True, "clip": 0.7},
    "projection": {"projection": 5, "clip": 0.6},
    "normalised": {"peepholes": True, "normalized": True, "projection": CELLS},
}


class Maker:
    """Random tensors for a layer in "float", with "weights" quantised, or in "integers"."""

    def __init__(self, mode, seed=0):
        self.mode, self.rng = mode, np.random.default_rng(seed)

    def quantized(self, shape, dtype, reach):
        top = np.iinfo(dtype).max
        return const(self.rng.integers(-top, top, shape, dtype), reach * self.rng.uniform(0.8, 1.2) / top)

    def floats(self, *shape):
        return self.rng.uniform(-0.7, 0.7, shape).astype("f4")

    def matrix(self, *shape):
        return const(self.floats(*shape)) if self.mode == "float" else self.quantized(shape, "i1", 0.7)

    def vector(self, size):
        return self.quantized([size], "i2", 1) if self.mode == "integers" else const(self.floats(size))

    def bias(self, size):
        return const(self.rng.integers(-5000, 5000, size, "i4") if self.mode == "integers" else self.floats(size))

    def input(self, *shape):
        return (
            T(self.rng.integers(-128, 128, shape, "i1"), 0.0123, 9) if self.mode == "integers" else self.floats(*shape)
        )

    def output(self, **fields):
        return out("i1", 0.00777, -5, **fields) if self.mode == "integers" else out(**fields)

    def lstm_weights(self, coupled=False, peepholes=False, projection=0, inputs=INPUTS, **others):
        def gates(make):
            return [None if coupled else make(), make(), make(), make()]

        peephole = (lambda: self.matrix(CELLS)) if self.mode == "weights" else lambda: self.vector(CELLS)
        return [
            *gates(lambda: self.matrix(CELLS, inputs)),
            *gates(lambda: self.matrix(CELLS, projection or CELLS)),
            *gates(lambda: peephole() if peepholes else None)[:3],
            *gates(lambda: self.bias(CELLS)),
            *([self.matrix(projection, CELLS), self.bias(projection)] if projection else [None, None]),
        ]

    def lstm_state(self, projection=0, **others):
        cell = ("i2", 2.0**-11) if self.mode == "integers" else ()
        hidden = self.output(shape=[BATCH, projection or CELLS], variable=True)
        return [hidden, out(*cell, shape=[BATCH, CELLS], variable=True)]


def lstm(maker, kind, shape, clip=0, normalized=False, options=None, **variant):
    norms = [maker.vector(CELLS) if normalized else None for _ in range(4)]
    inputs = [maker.input(*shape), *maker.lstm_weights(**variant), *maker.lstm_state(**variant), *norms]
    hidden = out("i1", 0.0079, 3) if variant.get("projection") else maker.output()
    between = [*(out("i2", 0.0003) for _ in range(4)), hidden] if maker.mode == "integers" else []
    table = "LSTM" if kind == "LSTM" else "UnidirectionalSequenceLSTM"
    fields = {"fused_activation_function": TANH, "cell_clip": clip, "proj_clip": clip / 2, **(options or {})}
    return single(kind, inputs, maker.output(), table, intermediates=between, **fields)


@pytest.mark.parametrize("target", targets.TARGETS)
@pytest.mark.parametrize("mode", ["float", "weights", "integers"])
@pytest.mark.parametrize("variant", VARIANTS)
def test_sequence_lstm(variant, mode, target):
    time_major = variant == "projection"
    shape = (STEPS, BATCH, INPUTS) if time_major else (BATCH, STEPS, INPUTS)
    options = {"time_major": time_major, "asymmetric_quantize_inputs": time_major}
    check(
        lstm(Maker(mode), "UNIDIRECTIONAL_SEQUENCE_LSTM", shape, options=options, **VARIANTS[variant]), target, calls=2
    )


@pytest.mark.parametrize("target", targets.TARGETS)
@pytest.mark.parametrize("mode", ["float", "integers"])
def test_one_step_and_reset(mode, target):
    net = lstm(Maker(mode), "LSTM", (BATCH, INPUTS), **VARIANTS["normalised"])
    first = check(net, target, calls=0).run(net.feeds)
    model = check(net, target, calls=3)
    assert not np.array_equal(model.run(net.feeds)[0], first[0])
    model.reset()
    assert_same(model.run(net.feeds), first)
    assert len(model.inputs) == len(model.outputs) == 1


@pytest.mark.parametrize("target", targets.TARGETS)
def test_litert_negates_the_hidden_zero_point_before_a_projection(target):
    def with_hidden_zero_point(zero_point):
        net = lstm(Maker("integers"), "UNIDIRECTIONAL_SEQUENCE_LSTM", (BATCH, 30, INPUTS), projection=5)
        net.graph.tensors[net.graph.operators[0].intermediates[4]].quantization.zeroPoint = [zero_point]
        return net

    net = with_hidden_zero_point(40)
    got = lowerdeck.compile(net.bytes(), target).run(net.feeds)
    assert_same(got, litert(with_hidden_zero_point(-40).bytes())(net.feeds))
    assert not np.array_equal(got[0], litert(net.bytes())(net.feeds)[0])


@pytest.mark.parametrize("target", targets.TARGETS)
def test_open_number_of_steps(target):
    maker = Maker("float")
    x = T(maker.floats(BATCH, STEPS, INPUTS), open_axes=(1,))
    inputs = [x, *maker.lstm_weights(), *maker.lstm_state()]
    check(
        single(
            "UNIDIRECTIONAL_SEQUENCE_LSTM", inputs, out(), "UnidirectionalSequenceLSTM", fused_activation_function=TANH
        ),
        target,
        calls=2,
    )


@pytest.mark.parametrize("target", targets.TARGETS)
@pytest.mark.parametrize("aux", ["none", "weighted", "backward input"])
def test_bidirectional_lstm(aux, target):
    maker, merged = Maker("float"), aux == "none"
    time_major = aux != "backward input"  # LiteRT reads past its state if it merges outputs batch by batch
    shape = (STEPS, BATCH, INPUTS) if time_major else (BATCH, STEPS, INPUTS)
    inputs = [maker.input(*shape), *maker.lstm_weights(peepholes=True), *maker.lstm_weights(peepholes=True)]
    inputs += [*maker.lstm_state(), *maker.lstm_state(), None if merged else maker.input(*shape)]
    inputs += [maker.matrix(CELLS, INPUTS) if aux == "weighted" else None for _ in range(8)]
    options = {"fused_activation_function": TANH, "merge_outputs": merged, "time_major": time_major}
    outputs = [out()] if merged else [out(), out()]
    check(
        single("BIDIRECTIONAL_SEQUENCE_LSTM", inputs, outputs, "BidirectionalSequenceLSTM", **options), target, calls=2
    )


def rnn_weights(maker):
    return [
        maker.matrix(CELLS, INPUTS),
        maker.matrix(CELLS, CELLS),
        maker.bias(CELLS),
        out(shape=[BATCH, CELLS], variable=True),
    ]


@pytest.mark.parametrize("target", targets.TARGETS)
@pytest.mark.parametrize("mode", ["float", "weights"])
def test_rnn(mode, target):
    maker = Maker(mode)
    inputs = [maker.input(BATCH, INPUTS), *rnn_weights(maker)]
    check(single("RNN", inputs, out(), "RNN", fused_activation_function=RELU), target, calls=2)
    inputs = [maker.input(BATCH, STEPS, INPUTS), *rnn_weights(maker)]
    check(
        single("UNIDIRECTIONAL_SEQUENCE_RNN", inputs, out(), "SequenceRNN", fused_activation_function=TANH),
        target,
        calls=2,
    )


@pytest.mark.parametrize("target", targets.TARGETS)
def test_bidirectional_rnn(target):
    maker, options = Maker("float"), {"fused_activation_function": TANH, "time_major": True}
    inputs = [maker.input(STEPS, BATCH, INPUTS), *rnn_weights(maker), *rnn_weights(maker)]
    inputs += [maker.input(STEPS, BATCH, INPUTS), maker.matrix(CELLS, INPUTS), maker.matrix(CELLS, INPUTS)]
    check(
        single("BIDIRECTIONAL_SEQUENCE_RNN", inputs, [out(), out()], "BidirectionalSequenceRNN", **options),
        target,
        calls=2,
    )


def svdf(maker):
    integers = maker.mode == "integers"
    ages = maker.quantized([CELLS, 4], "i2", 0.2) if integers else maker.matrix(CELLS, 4)
    state = out(*(("i2", 0.0021) if integers else ()), shape=[BATCH, CELLS * 4], variable=True)
    inputs = [maker.input(BATCH, INPUTS), maker.matrix(CELLS, INPUTS), ages, maker.bias(CELLS // 2), state]
    return single("SVDF", inputs, maker.output(), "SVDF", rank=2, fused_activation_function=RELU)


@pytest.mark.parametrize("target", targets.TARGETS)
@pytest.mark.parametrize("mode", ["float", "weights", "integers"])
def test_svdf(mode, target):
    check(svdf(Maker(mode)), target, calls=6)


def test_how_precisely_scales_are_combined(monkeypatch):
    """It takes a large batch to show that LiteRT uses float32 for an LSTM and float64 for SVDF."""
    monkeypatch.setitem(globals(), "BATCH", 5000)
    shape = (BATCH, 6, INPUTS)
    check(lstm(Maker("integers"), "UNIDIRECTIONAL_SEQUENCE_LSTM", shape, **VARIANTS["normalised"]), "interp")
    monkeypatch.setitem(globals(), "BATCH", 300000)
    check(svdf(Maker("integers")), "interp")
