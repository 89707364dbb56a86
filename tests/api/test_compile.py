"""`lowerdeck.compile`: its sources and options."""

import gzip
import io
import pickle
import zipfile
from dataclasses import dataclass

import lowerdeck
import numpy as np
import onnx
import pytest
import small_models as models
from lowerdeck import InputError, LowerdeckError, ModelError
from lowerdeck.rewriting import Graph, ModulePass, RewritePattern, nn, op_type_rewrite_pattern, replace

import targets

ONES = np.ones((2, 3), np.float32)


@pytest.mark.parametrize("form", ["str", "path", "bytes", "proto", "module", "no extension", "wrong extension"])
def test_every_kind_of_source(form, tmp_path):
    proto = models.from_text(models.ADD)
    source = {
        "str": str(models.saved(proto, tmp_path / "mon modèle.ONNX")),
        "path": models.saved(proto, tmp_path / "a.onnx"),
        "bytes": proto.SerializeToString(),
        "proto": proto,
        "module": lowerdeck.import_model(proto),
        "no extension": models.saved(proto, tmp_path / "model"),
        "wrong extension": models.saved(proto, tmp_path / "model.tflite"),
    }[form]
    assert lowerdeck.compile(source, "interp")(ONES, 2 * ONES).tolist() == [[3] * 3] * 2


def zipped(name):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w") as archive:
        archive.writestr(name, "x")
    return stream.getvalue()


@pytest.mark.parametrize(
    ("content", "advice"),
    [
        (b"", "is empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n", "git lfs pull"),
        (b"\n<!DOCTYPE html><html></html>", "raw model file"),
        (zipped("archive/data.pkl"), "torch.onnx.export"),
        (pickle.dumps({"weight": 1}), "torch.onnx.export"),
        (zipped("metadata.json"), "Keras"),
        (b"\x89HDF\r\n\x1a\n", "Keras"),
        (gzip.compress(b"x", mtime=0), "unpack it"),
        (b'\x40\0\0\0\0\0\0\0{"weight": {}}', "weights with no graph"),
        (b"some notes of mine", "not an ONNX model"),
        (models.classifier().SerializeToString()[:300], "cut short"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_other_files_are_recognised(content, advice, tmp_path):
    (path := tmp_path / "model.onnx").write_bytes(content)
    with pytest.raises(ModelError, match=advice) as caught:
        lowerdeck.compile(path)
    assert str(path) in str(caught.value)


def test_a_folder_suggests_the_model_in_it(tmp_path):
    models.saved(models.ADD, tmp_path / "inner.onnx")
    with pytest.raises(InputError, match=r"(?s)is a folder.*inner\.onnx"):
        lowerdeck.compile(tmp_path)


@pytest.mark.parametrize(
    "source", ["absent.onnx", "nul\0.onnx", "x" * 5000, None, 3, [b""]], ids=lambda s: repr(s)[:20]
)
def test_what_is_no_source(source):
    with pytest.raises(InputError):
        lowerdeck.compile(source)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": "gpu"}, "choose one of cpu"),
        ({"threads": 0}, "threads must be"),
        ({"threads": 1.5}, "threads must be"),
        ({"threads": True}, "threads must be"),
        ({"shapes": [(2, 3)]}, "must be a dict"),
        ({"shapes": {"a": (-1, 3)}}, "whole numbers"),
        ({"shapes": {"a": "2x3"}}, "whole numbers"),
        ({"shapes": {"a": (2, 4)}}, "'a'"),
        ({"shapes": {"c": (2, 3)}}, "'c'"),
        ({"constants": {"a": "text"}}, "array of numbers"),
        ({"outputs": "y"}, "must be a list"),
        ({"outputs": ["z"]}, "'z'"),
        ({"passes": [RewritePattern]}, "pass an instance"),
        ({"passes": {"lops": []}}, "not a phase"),
    ],
    ids=str,
)
def test_bad_options(options, message):
    with pytest.raises(InputError, match=message):
        lowerdeck.compile(models.from_text(models.ADD), **{"target": "interp", **options})


@pytest.mark.parametrize("target", targets.TARGETS)
@pytest.mark.parametrize("imported", [False, True])
def test_shapes_fix_open_sizes(target, imported):
    source = lowerdeck.import_model(models.classifier()) if imported else models.classifier()
    model = lowerdeck.compile(source, target, shapes={"image": np.array([2, 3, 8, 8])})
    assert [info.shape for info in model.inputs + model.outputs] == [(2, 3, 8, 8), (2, 5)]
    (want,) = models.onnxruntime_outputs(models.classifier(), {"image": models.image(2)})
    np.testing.assert_allclose(model(models.image(2)), want, atol=1e-5)


@pytest.mark.parametrize("target", targets.TARGETS)
def test_constants_are_copied_when_compiling(target):
    b = ONES.copy()
    model = lowerdeck.compile(models.from_text(models.ADD), target, constants={"b": b})
    b[:] = 100
    assert [info.name for info in model.inputs] == ["a"]
    assert (model(ONES) == 2).all()


@pytest.mark.parametrize("target", targets.TARGETS)
def test_outputs_expose_any_tensor(target):
    names = ["joined", "c1", "scores"]
    model = lowerdeck.compile(models.classifier(), target, outputs=names)
    assert [info.name for info in model.outputs] == names
    wanted = models.onnxruntime_outputs(models.classifier(), {"image": models.image()}, names)
    for got, want in zip(model(models.image()), wanted, strict=True):
        np.testing.assert_allclose(got, want, atol=1e-5)


class AddToSub(RewritePattern):
    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: nn.AddOp, rewriter):
        a, b = map(Graph.before(op, rewriter).wrap, op.operands)
        replace(op, rewriter, a - b)


class SubToAdd(RewritePattern):
    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: nn.SubOp, rewriter):
        a, b = map(Graph.before(op, rewriter).wrap, op.operands)
        replace(op, rewriter, a + b)


@pytest.mark.parametrize("target", targets.TARGETS)
def test_passes_run_and_leave_the_callers_module_alone(target):
    module = lowerdeck.import_model(models.from_text(models.ADD))
    before = str(module)
    assert (lowerdeck.compile(module, target, passes=[AddToSub()])(3 * ONES, ONES) == 2).all()
    assert str(module) == before


def test_passes_follow_the_phase_that_is_their_key():
    seen = []

    @dataclass(frozen=True)
    class Look(ModulePass):
        name = "look"

        def apply(self, ctx, op):
            seen.append(str(op.attributes.get("lowerdeck.phase")))

    passes = {"optimize": [Look()], "import": [Look()], "legalize": [Look()]}
    lowerdeck.compile(models.from_text(models.ADD), "interp", passes=passes)
    assert seen == ["None", '"legalize"', '"optimize"']


def test_patterns_that_undo_each_other_are_named():
    with pytest.raises(LowerdeckError, match="'add-to-sub' and 'sub-to-add' undo each other"):
        lowerdeck.compile(models.from_text(models.ADD), "interp", passes=[AddToSub(), SubToAdd()])


def test_a_failing_pattern_is_named_with_its_node():
    class Broken(RewritePattern):
        @op_type_rewrite_pattern
        def match_and_rewrite(self, op: nn.TanhOp, rewriter):
            raise KeyError("oops")

    with pytest.raises(LowerdeckError, match=r"the pass 'broken' failed at node 'squash': KeyError") as caught:
        lowerdeck.compile(models.classifier(), "interp", passes=[Broken()])
    assert "lowerdeck-opt" in caught.value.way_out
    assert not hasattr(caught.value.__cause__, "__notes__")  # where xDSL puts the whole module


def test_external_data_is_found_from_any_folder(tmp_path, monkeypatch):
    (tmp_path / "sub").mkdir()
    onnx.save(models.classifier(), tmp_path / "sub/m.onnx", save_as_external_data=True, size_threshold=0)
    monkeypatch.chdir(tmp_path)
    (want,) = models.onnxruntime_outputs(models.classifier(), {"image": models.image()})
    np.testing.assert_allclose(lowerdeck.compile("sub/m.onnx", "interp")(models.image()), want, atol=1e-5)


def test_errors_survive_pickling():
    error = pickle.loads(pickle.dumps(InputError("cause", "way out")))
    assert (type(error), str(error)) == (InputError, "cause\n  help: way out")
