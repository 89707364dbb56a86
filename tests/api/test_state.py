"""`state=`: what it gives, that caches are extended where they lie, and that a failure changes nothing."""

import pickle

import lowerdeck
import numpy as np
import onnx
import pytest
from c_programs import Failure, Program, emit
from commands import command, succeeding
from decoders import FEATURES, SHARED, STATE, STYLES, WORDS, calls, decoder, logits_by_onnxruntime, merged
from lowerdeck import InputError, RunError
from lowerdeck.dialects import host, program
from lowerdeck.dialects.attributes import Param
from lowerdeck.passes.pipeline import pipeline
from lowerdeck.passes.target import SetTarget
from lowering import AVX2, after
from small_models import from_text, saved

import targets

on_each_target = pytest.mark.parametrize("target", targets.TARGETS)
# `total` is a sum so far, `seen` grows at its front, and `a` and `b` change places.
MIXED = """m (float[n] x, int64 at, float[n] total, float[k] seen, float[i] a, float[j] b)
    => (float y, float[n] sum, float[?] all, float[?] a2, float[?] b2) {
    sum = Add(total, x) all = Concat<axis=0>(x, seen) a2 = Identity(b) b2 = Concat<axis=0>(sum, a)
    parts = Concat<axis=0>(all, a, b) y = Gather(parts, at) }"""
MIXED_STATE = {"total": "sum", "seen": "all", "a": "a2", "b": "b2"}
MIXED_CALLS = [([1, 2], 1), ([3, 4], 5), ([5, 6], 99), ([5, 6], 7), ([7, 8], -1)]


def assert_logits(model, feeds, want, tolerance=2e-4):
    for inputs, logits in zip(feeds, want, strict=True):
        np.testing.assert_allclose(model.run(inputs)[0], logits, atol=tolerance)


@on_each_target
@pytest.mark.parametrize("style", STYLES)
def test_a_conversation(style, target):
    """Its cache outgrows the first room, and its calls have many queries and few."""
    source, feeds = decoder(style), calls(70, 1, 1, 3, 250, 1)
    model, want = lowerdeck.compile(source, target, state=STATE), logits_by_onnxruntime(source, feeds)
    assert [x.name for x in model.inputs + model.outputs] == ["input_ids", "attention_mask", "logits"]
    assert_logits(model, feeds, want)
    model.reset()
    assert_logits(model, feeds[:2], want[:2])


@pytest.mark.parametrize("style", STYLES)
def test_a_gpu_shares_out_a_long_context(style):
    module = after(pipeline(SetTarget("cuda", profile="sm_80")), lowerdeck.import_model(decoder(style), state=STATE))
    strategies = [op.strategy for op in module.walk() if isinstance(op, host.LaunchOp)]
    assert [strategies.count(f"attention {x}") for x in ("scores", "parts", "of many")] == [2, 4, 2]


@pytest.mark.parametrize("hidden", [-np.inf, np.finfo(np.float32).min])
@pytest.mark.parametrize("poison", [0.0, np.nan, np.inf])
def test_blocks_that_a_mask_hides(hidden, poison):
    """They are skipped, but zero times a value that is not finite is still NaN."""
    text = """m (float[n, 20] q, float[20, t] k, float[t, 20] v, float[n, t] mask) => (float[n, 20] y) {
        p = MatMul(q, k) s = Add(p, mask) w = Softmax(s) y = MatMul(w, v) }"""
    q, k, v = (np.random.default_rng(0).standard_normal(x, np.float32) for x in ((100, 20), (20, 400), (400, 20)))
    mask = np.where((np.arange(400) > 70) & (np.arange(400) < 90 + np.arange(100)[:, None]), 0, np.float32(hidden))
    v[300, 19] = poison
    weights = np.exp((scores := np.float64(q @ k) + mask) - scores.max(1, keepdims=True))
    with np.errstate(invalid="ignore"):
        want = (weights[..., None] * v).sum(1) / weights.sum(1, keepdims=True)
    np.testing.assert_allclose(lowerdeck.compile(from_text(text))(q, k, v, mask), want, atol=2e-5)


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("style", STYLES)
def test_a_step_moves_no_cache_and_has_one_pass_over_it(style, dtype):
    source = decoder(style, dtype)
    module = after(pipeline(AVX2), lowerdeck.import_model(source, state=STATE))
    assert sum(isinstance(op, host.ExtendOp) for op in module.walk()) == 4
    assert not any(isinstance(op, host.CopyOp) for op in module.walk())
    caches = [op.result for op in module.walk() if isinstance(op, host.ExtendOp)]
    launches = [use.operation for cache in caches for use in cache.uses if isinstance(use.operation, host.LaunchOp)]
    others = [op for op in launches if not op.strategy.startswith("attention")]
    assert len(launches) - len(others) == 8 and len(others) == (8 if style == "GroupQueryAttention" else 4)
    feeds = calls(9, 1)
    want = logits_by_onnxruntime(decoder(style), feeds)
    assert_logits(lowerdeck.compile(source, state=STATE), feeds, want, 2e-4 if dtype == "float32" else 5e-2)


def with_flags(feeds):
    return [inputs | {"use_cache_branch": np.array([at > 0])} for at, inputs in enumerate(feeds)]


@on_each_target
@pytest.mark.parametrize("layers", [2, 9])
def test_caches_that_a_branch_extends(layers, target):
    feeds, model = calls(7, 1, 300, 1), lowerdeck.compile(merged(layers), target, state=STATE)
    want, feeds = logits_by_onnxruntime(decoder("Concat", layers=layers), feeds), with_flags(feeds)
    assert_logits(model, feeds[:2], want[:2], 2e-3)
    with pytest.raises(RunError, match=r"afresh, but they have 8 rows: call reset\(\) first"):
        model.run(feeds[0])
    assert_logits(model, feeds[2:], want[2:], 2e-3)
    model.reset()
    assert_logits(model, feeds[:2], want[:2], 2e-3)


def test_a_branch_moves_no_cache():
    module = after(pipeline(AVX2), lowerdeck.import_model(merged(), state=STATE))
    assert sum(isinstance(op, host.ExtendOp) for op in module.walk()) == 4
    assert not any(isinstance(op, host.CopyOp) for op in module.walk())
    feeds = calls(5, 1)
    want = logits_by_onnxruntime(decoder("Concat"), feeds)
    assert_logits(lowerdeck.compile(module, "interp"), with_flags(feeds), want)


@on_each_target
@pytest.mark.parametrize(
    ("flag", "other", "want"),
    [
        ("Identity(keep)", "Concat<axis=0>(seen, x, x)", [[1, 1], [1, 1, 2], [1, 1, 2, 3, 3]]),
        ("Identity(keep)", "Concat<axis=0>(seen, minus)", [[-1], [-1, 2], [-1, 2, -3]]),
        ("And(keep, keep)", "Identity(x)", [[1], [1, 2], [3]]),
    ],
    ids=["by another length", "by other rows", "afresh when the model decides"],
)
def test_other_branches_around_a_state(flag, other, want, target):
    text = f"""m (float[1] x, bool keep, float[k] seen) => (float[?] y, float[?] all) {{
        flag = {flag} minus = Neg(x)
        all = If(flag) <
            then_branch = a () => (float[?] a) {{ a = Concat<axis=0>(seen, x) }},
            else_branch = b () => (float[?] b) {{ b = {other} }}>
        y = Identity(all) }}"""
    model = lowerdeck.compile(from_text(text), target, state={"seen": "all"})
    assert [model(np.float32([x]), np.array(x == 2)).tolist() for x in (1, 2, 3)] == want


@on_each_target
def test_sequences_of_different_lengths(target):
    source, feeds = decoder("GroupQueryAttention"), calls(6, 1, 1, batch=2)
    for inputs in feeds:
        inputs["attention_mask"][1, 3:6] = 0
    model, want = lowerdeck.compile(source, target, state=STATE), logits_by_onnxruntime(source, feeds)
    np.testing.assert_allclose(model.run(feeds[0])[0][:, :3], want[0][:, :3], atol=2e-4)
    assert_logits(model, feeds[1:], want[1:])


@on_each_target
@pytest.mark.parametrize("past", ["batch, 2, past, size", "?, 2, ?, 16", "1, 2, 32, 16"])
def test_sizes_as_exporters_declare_them(past, target):
    source, feeds = decoder("GroupQueryAttention", past=past), calls(5, 1, 1)
    model = lowerdeck.compile(source, target, state=STATE)
    assert_logits(model, feeds, logits_by_onnxruntime(decoder("GroupQueryAttention"), feeds))


@on_each_target
@pytest.mark.parametrize("style", ["GroupQueryAttention", "Concat"])
def test_a_call_that_fails_changes_nothing(style, target):
    source, feeds = decoder(style), calls(5, 1, 2)
    model, want = lowerdeck.compile(source, target, state=STATE), logits_by_onnxruntime(source, feeds)
    for inputs, logits in zip(feeds, want):
        long = np.ones((1, 900), np.int64)
        for wrong in ({"input_ids": inputs["input_ids"] + WORDS}, {"attention_mask": long}):
            with pytest.raises(RunError):
                model.run(inputs | wrong)
        assert_logits(model, [inputs], [logits])
    with pytest.raises(InputError, match=r"make batch 2, and the state .* has 1\n.*reset"):
        model.run(calls(8, 1, batch=2)[1])


def with_late_failure(source):
    """It fails after every layer unless the input `at` is a word."""
    source.graph.node.append(onnx.helper.make_node("Gather", ["logits", "at"], ["picked"], axis=2))
    source.graph.input.append(onnx.helper.make_tensor_value_info("at", onnx.TensorProto.INT64, []))
    source.graph.output.append(onnx.helper.make_tensor_value_info("picked", onnx.TensorProto.FLOAT, None))
    return source


def overwriting_calls():
    """After 8 tokens: a new prompt, one that outgrows the room, and a step from the fifth token."""
    return [calls(3, seed=1)[0], calls(390, seed=1)[0], calls(4, 1, seed=1)[1]]


@on_each_target
@pytest.mark.parametrize("layers", [2, 9])
def test_a_call_that_fails_puts_back_what_it_overwrote(layers, target):
    feeds, good = calls(8, 1, 1, 1, 1), {"at": np.int64(0)}
    want = logits_by_onnxruntime(decoder("GroupQueryAttention", layers=layers), feeds)
    model = lowerdeck.compile(with_late_failure(decoder("GroupQueryAttention", layers=layers)), target, state=STATE)
    model.run(feeds[0] | good)
    for wrong, inputs, logits in zip(overwriting_calls(), feeds[1:], want[1:]):
        with pytest.raises(RunError, match="'picked' failed"):
            model.run(wrong | {"at": np.int64(WORDS)})
        assert_logits(model, [inputs | good], [logits], 2e-3)
    with pytest.raises(InputError, match="must have the shape"):
        model.run(overwriting_calls()[0] | good, out={"logits": np.empty((1, 4, WORDS), np.float32)})
    assert_logits(model, [feeds[-1] | good], want[-1:], 2e-3)


@on_each_target
def test_a_new_prompt_outlasts_a_later_failure(target):
    source, feeds = decoder("GroupQueryAttention"), calls(3, 1, seed=1)
    model, want = lowerdeck.compile(source, target, state=STATE), logits_by_onnxruntime(source, feeds)
    model.run(calls(8)[0])
    assert_logits(model, feeds[:1], want[:1])
    with pytest.raises(RunError):
        model.run(feeds[1] | {"input_ids": feeds[1]["input_ids"] + WORDS})
    assert_logits(model, feeds[1:], want[1:])


@pytest.mark.parametrize("target", targets.DEVICES)
def test_only_overwritten_rows_are_saved(target, monkeypatch):
    model, feeds = lowerdeck.compile(decoder("GroupQueryAttention"), target, state=STATE), calls(8, 1)
    model.run(feeds[0])
    queue, copied = model.executable.pool.queue, []
    copy = queue.copy
    monkeypatch.setattr(queue, "copy", lambda *arguments: (copied.append(arguments[2]), copy(*arguments)))
    model.run(feeds[1])
    assert copied == []
    model.run(calls(6, 1)[1])
    assert copied == [3 * SHARED * FEATURES * 4] * 4


def test_a_damaged_note_of_overwrites():
    module = lowerdeck.import_model(decoder("GroupQueryAttention"), state=STATE)
    program.main_function(module).attributes[program.OVERWRITES_KEY] = Param((3,))
    with pytest.raises(lowerdeck.ModelError, match="needs a cache's name and a symbol"):
        lowerdeck.compile(module)


def test_overwritten_rows_are_put_back_from_c(tmp_path):
    feeds, path = calls(8, 1), saved(with_late_failure(decoder("GroupQueryAttention")), tmp_path / "m.onnx")
    stem = emit(path, tmp_path / "m", "--state", "past_key_values.*=present.*")
    first, second = ([*inputs.values(), np.int64(0)] for inputs in feeds)
    wrong = [[*inputs.values(), np.int64(WORDS)] for inputs in overwriting_calls()]
    _, *failures, (logits, _) = Program(stem).run(first, *wrong, second)
    assert [failure.status for failure in failures] == [3] * 3
    np.testing.assert_allclose(logits, logits_by_onnxruntime(decoder("GroupQueryAttention"), feeds)[1], atol=2e-4)


@on_each_target
def test_conversations_share_weights(target):
    source, feeds = decoder("GroupQueryAttention"), calls(5, 1, 1)
    others, model = [feeds[0], *calls(5, 2, 1, seed=1)[1:]], lowerdeck.compile(source, target, state=STATE)
    model.run(feeds[0])
    branch = model.fork()
    assert branch.executable is model.executable
    for step, want in enumerate(zip(*(logits_by_onnxruntime(source, x)[1:] for x in (feeds, others))), 1):
        assert_logits(model, [feeds[step]], want[:1])
        assert_logits(branch, [others[step]], want[1:])


@pytest.mark.parametrize("target", targets.COMPILED)
def test_a_pickle_goes_on_and_a_file_starts_afresh(target, tmp_path):
    source, feeds = decoder("Concat"), calls(5, 1, 1)
    model, want = lowerdeck.compile(source, target, state=STATE), logits_by_onnxruntime(source, feeds)
    model.run(feeds[0])
    model.save(tmp_path / "m.ldk")
    assert_logits(pickle.loads(pickle.dumps(model)), feeds[1:], want[1:])
    assert_logits(lowerdeck.load(tmp_path / "m.ldk"), feeds, want)


@pytest.mark.parametrize("target", targets.DEVICES)
def test_state_stays_on_the_device(target, monkeypatch):
    model, feeds = lowerdeck.compile(decoder("GroupQueryAttention"), target, state=STATE), calls(40, 1)
    model.run(feeds[0])
    queue, moved = model.executable.pool.queue, []
    upload, download = queue.upload, queue.download
    monkeypatch.setattr(queue, "upload", lambda array, buffer: (moved.append(array.nbytes), upload(array, buffer)))
    monkeypatch.setattr(queue, "download", lambda buffer, array: (moved.append(array.nbytes), download(buffer, array)))
    model.run(feeds[1])
    assert max(moved) == 4 * WORDS


def mixed_results():
    total, seen, a, b = np.zeros(2), [], [], []
    for x, at in MIXED_CALLS:
        parts = [*x, *seen, *a, *b]
        yield parts[at] if at < len(parts) else None
        if at < len(parts):
            total, seen, a, b = total + x, [*x, *seen], b, [*(total + x), *a]


@on_each_target
def test_state_that_is_no_cache(target):
    model = lowerdeck.compile(from_text(MIXED), target, state=MIXED_STATE)
    for (x, at), want in zip(MIXED_CALLS, mixed_results()):
        if want is None:
            with pytest.raises(RunError, match="out of range"):
                model(x, at)
        else:
            assert model(x, at) == want


def test_from_c(tmp_path):
    source, feeds = decoder("GroupQueryAttention"), calls(70, 1, 250, 1)
    stem = emit(saved(source, tmp_path / "m.onnx"), tmp_path / "m", "--state", "past_key_values.*=present.*")
    good, want = [list(inputs.values()) for inputs in feeds], logits_by_onnxruntime(source, feeds)
    bad = [[good[1][0] + WORDS, good[1][1]], list(calls(70, 1, batch=2)[1].values())]
    results = Program(stem).run(good[0], *bad, *good[1:], "reset", good[0])
    assert [result.status for result in results[1:3]] == [3, 1] and "reset it" in results[2].message
    for (got,), logits in zip([results[0], *results[3:]], [*want, want[0]], strict=True):
        np.testing.assert_allclose(got, logits, atol=2e-4)
    assert Program(stem).run(good[0], threads=0, spare=1 << 22) == [Failure(2, "there is no memory for the state")]


def test_state_that_is_no_cache_from_c(tmp_path):
    flags = [word for pair in MIXED_STATE.items() for word in ("--state", "=".join(pair))]
    stem = emit(saved(from_text(MIXED), tmp_path / "m.onnx"), tmp_path / "m", *flags)
    results = Program(stem).run(*([np.float32(x), np.int64(at)] for x, at in MIXED_CALLS))
    assert [None if isinstance(result, Failure) else result[0] for result in results] == list(mixed_results())


@pytest.mark.parametrize("phase", ["import", "loops", "schedule"])
def test_through_ir_text(phase, tmp_path):
    source, feeds, text = decoder("GroupQueryAttention"), calls(20, 1), tmp_path / "m.mlir"
    path = saved(source, tmp_path / "m.onnx")
    succeeding("lowerdeck-opt", path, "--state", "past_key_values.*=present.*", "--until", phase, "-o", text)
    for target in ("interp", "cpu"):
        assert_logits(lowerdeck.compile(text, target), feeds, logits_by_onnxruntime(source, feeds))
    assert command("lowerdeck", "run", text, "--state", "a").status == 2


@pytest.mark.parametrize(
    ("state", "cause"),
    [
        ({"totals": "sum"}, "'totals', which is not an input"),
        ({"t*l": "s*m"}, "'sotam', which is not an output"),
        ({"at": "y"}, "cannot feed 'at'"),
        ({"total": "y"}, "cannot feed 'total'"),
        (["total"], "must be a dict"),
    ],
)
def test_bad_state(state, cause):
    with pytest.raises(InputError, match=cause):
        lowerdeck.compile(from_text(MIXED), state=state)


def test_a_variant_takes_the_state_and_hands_it_back():
    text = "m (float[n] a, float[n] b, float[p] past) => (float y, float[q] now) {"
    model = lowerdeck.compile(
        from_text(text + "now = Concat<axis=0>(past, a, b) y = ReduceSum<keepdims=0>(now) }"), state={"past": "now"}
    )
    assert [model([1], [2]), model([4], [8, 16]), model([32], [64])] == [3, 31, 127]


def test_a_profile_gives_its_caches_room(tmp_path):
    path = saved(decoder("Concat"), tmp_path / "m.onnx")
    np.savez(tmp_path / "in.npz", **calls(300)[0])
    flags = "--state", "past_key_values.*=present.*", "--input", tmp_path / "in.npz", "--seconds", "0"
    assert "attention" in succeeding("lowerdeck", "profile", path, *flags)
