"""The files that `lowerdeck run` reads. Each model here gives its input back."""

import io
import json
import zipfile

import numpy as np
import onnx
import pytest
import small_models as models
from commands import command
from PIL import Image

VALUES = [[1.5, 2, 3], [4, 5, -6]]
QUANTIZED = """func.func @main(%x: !nn.tensor<{0}xi8>) -> !nn.tensor<{0}xi8>
    attributes {{inputs = #nn.param<[["x", "tensor", [[0.5], [-10], None]]]>, outputs = #nn.param<["y"]>}} {{
  func.return %x : !nn.tensor<{0}xi8>
}}"""


@pytest.fixture
def feed(tmp_path):
    """Gives what the model received and what was noted, or None and the error."""

    def run(kind, content, *flags):
        model, data, out = tmp_path / "model", tmp_path / "mes données=1", tmp_path / "out.npz"
        if kind.startswith("func"):
            model.write_text(kind)
        else:
            models.saved(f"m ({kind} x) => ({kind} y) {{ y = Identity(x) }}", model)
        data.write_bytes(content.encode() if isinstance(content, str) else content)
        result = command("lowerdeck", "run", model, "--target", "interp", "--input", data, "-o", out, *flags)
        assert result.status in (0, 1) and "a bug in" not in result.err, result.err
        return None if result.status else np.load(out)["y"], result.err

    return run


def written(save, *arrays, **named):
    stream = io.BytesIO()
    save(stream, *arrays, **named)
    return stream.getvalue()


def archive(name):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w") as file:
        file.writestr(name, "")
    return stream.getvalue()


def picture(pixels, form="png", **options):
    return written(Image.fromarray(np.asarray(pixels)).save, form, **options)


@pytest.mark.parametrize(
    "content",
    [
        written(np.save, np.float32(VALUES)),
        written(np.save, np.asfortranarray(VALUES, ">f8")),
        written(np.savez, VALUES),
        written(np.savez_compressed, other=[1], x=VALUES),
        onnx.numpy_helper.from_array(np.float32(VALUES), "any").SerializeToString(),
        json.dumps(VALUES),
        json.dumps({"x": VALUES}),
        json.dumps({"inputs": {"x": VALUES}}),
        json.dumps({"shape": [2, 3], "data": [1.5, 2, 3, 4, 5, -6]}),
        "[1.5, 2, 3, 4, 5, -6]",
        written(np.savetxt, VALUES, header="a comment"),
        "1.5,2,3\n4,5,-6",
        "sep=,\n1.5,2,3\n,,\n4,5,-6\n,,\n",
        "1.5, 2, 3,\r\n\r\n4, 5, -6,\r\n",
        '\ufeff"a, first",b,c\n"1.5","2","3"\n4,5,-6\n',
        "größe;b;c\n1,5;2;3\n4;5;-6\n".encode("cp1252"),
        "a\tb\tc\n1.5\t2\t3\n4\t5\t-6\n".encode("utf-16"),
        ",0,1,2\n0,1.5,2.0,3.0\n1,4.0,5.0,-6.0\n",
        ",a,b,c\nfirst,1.5,2.0,3.0\nsecond,4.0,5.0,-6.0\n",
        "0,1,2\n1.5,2.0,3.0\n4.0,5.0,-6.0\n",
        "1.5\n2\n3\n4\n5\n-6\n",
        "1.5,2,3\n4,5,−6",
        "1,500;2,000;3,000\n4,000;5,000;-6,000",
        "1.500;2;3\n4;5;-6",
        "1,5\t2,000\t3\n4\t5\t-6",
        "1st,2nd,3rd\n1.5,2,3\n4,5,-6",
    ],
    ids=range(26),
)
def test_files_as_people_save_them(feed, content):
    got, _ = feed("float[n, 3]", content)
    assert got.dtype == np.float32 and got.tolist() == VALUES


@pytest.mark.parametrize(
    ("kind", "content", "want"),
    [
        ("float", "0.5", 0.5),
        ("float[n, 3]", written(np.save, [1.0, 2, 3]), [[1, 2, 3]]),
        ("float[n, 1]", "1\n2\n", [[1], [2]]),
        ("float[n]", "1,2,3", [1, 2, 3]),
        ("float[n, 2, 2]", "1,2,3,4\n5,6,7,8", [[[1, 2], [3, 4]], [[5, 6], [7, 8]]]),
        ("float[1, 2, 2, 1]", "1,2\n3,4", [[[[1], [2]], [[3], [4]]]]),
        ("int64[n, m]", "[101, 7, 102]", [[101, 7, 102]]),
        ("int64[2]", "9007199254740993,1", [9007199254740993, 1]),
        ("uint64[2]", "[18446744073709551615, 1]", [2**64 - 1, 1]),
        ("int32[2]", "1.000e+00 2.000e+00", [1, 2]),
        ("bool[2]", "True,false", [True, False]),
        ("float[2]", "inf,-inf", [np.inf, -np.inf]),
        ("float[2]", f"{2**70},1", [2.0**70, 1]),
        ("float[n]", "−1\n2\n", [-1, 2]),
    ],
    ids=range(14),
)
def test_types_and_shapes_that_have_one_reading(feed, kind, content, want):
    assert feed(kind, content)[0].tolist() == want


@pytest.mark.parametrize(
    ("kind", "content", "cause"),
    [
        ("float[3, 2]", "1,2,3\n4,5,6", "transpose"),
        ("float[1, 3, 4, 5]", written(np.save, np.zeros((1, 4, 5, 3), "f")), "transpose"),
        ("float[2, 3]", written(np.save, np.zeros(6, "f")), "has [6]"),
        ("float[n, 3]", "1,2,3\n4,5\n", "line 2: 2 values"),
        ("float[n, 3]", "1,2,3\n4,x,6\n", "line 2: 'x' is not a number"),
        ("float[n, 3]", "1,2,3\n#DIV/0!,5,6\n", "line 2: '#DIV/0!' is not a number"),
        ("float[n, 3]", "1,2,3\n#N/A,5,6\n", "line 2: '#N/A' is not a number"),
        ("float[n, 3]", "1,2,3\n4,,6\n", "line 2: a value is missing"),
        ("float[n, 3]", "a,b,c\n", "no numbers"),
        ("float[n, 3]", "[[1, 2, 3], [4]]", "differ in length"),
        ("float[n, 3]", "[[1, 2, 3]", "not valid JSON"),
        ("float[3]", '["a", "b", "c"]', "other than real numbers for 'x': \"a\""),
        ("float[3]", "[1, null, 3]", "other than real numbers for 'x': null"),
        ("float[1]", "1e60", "cannot hold"),
        ("int64[1]", "1.5", "cannot hold the 1.5"),
        ("uint8[1]", "-1", "cannot hold the -1"),
        ("float[3]", written(np.savez, p=[1, 2, 3], q=[1, 2, 3]), "'p', 'q', and none is named 'x'"),
        ("float[3]", written(np.save, np.array([{}], object)), "Python objects"),
        ("float[3]", written(np.save, np.zeros(3))[:-4], "damaged"),
        ("float[3]", np.float32([0, 1, 2]).tobytes(), "raw bytes"),
        ("float[3]", "", "empty"),
        ("float[1, 784]", picture(np.zeros((4, 4), np.uint8)), "one picture does not fit"),
        ("float[1, 3, h, 3]", picture(np.zeros((4, 4), np.uint8)), "--layout"),
        ("float[1, 3, 4, 5]", picture(np.zeros((4, 4), np.uint8))[:30], "cannot read the picture"),
        ("float[1, 3, 4, 5]", picture(np.full((4, 4), 0.5, "f"), "tiff"), "floats"),
        ("float[1, 3, 4, 5]", b"\0\0\0\x18ftypheic\0\0\0\0", "convert it to PNG"),
        ("float[n]", "#N/A\n1\n2\n", "line 1: '#N/A' is not a number"),
        ("float[n]", "1O\n1\n2\n", "line 1: '1O' is not a number"),
        ("float[n, 2]", "NA,NA\n1,2\n", "line 1: 'NA' is not a number"),
        ("float[n, 2]", "1,234\t5\n", "line 1: the ',' in '1,234' could mark decimals or thousands"),
        ("float[n, 2]", "0,5;1\n1.234;2\n", "line 2: the '.' in '1.234' could mark decimals or thousands"),
        ("float[n]", "1,5\n2,25\n3,5\n", "decimal commas"),
        ("float[1]", f"[{10**400}]", "other than real numbers"),
        ("float[3]", archive("tensor/data.pkl"), "PyTorch"),
        ("float[3]", archive("[Content_Types].xml"), "save it as CSV"),
        ("float[3]", "\n<!DOCTYPE html>\n<html>", "HTML page"),
        ("float[3]", "version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    ],
    ids=range(37),
)
def test_what_is_wrong_or_ambiguous_names_its_cause(feed, kind, content, cause):
    got, error = feed(kind, content)
    assert got is None and cause in error


def test_what_is_left_out_is_noted(feed):
    got, note = feed("float[n]", "1\n\n3\n")
    assert got.tolist() == [1, 3] and "line 2 is empty" in note
    got, note = feed("float[n]", "1\n3\n\n", "--mean", "1")
    assert got.tolist() == [1, 3] and note == "note: no input is a picture, so nothing uses --mean\n"


def test_quantised_inputs_are_raw_unless_asked(feed):
    model = QUANTIZED.format(3)
    assert feed(model, "1,2,3")[0].tolist() == [1, 2, 3]
    assert "--quantize" in feed(model, "1.25,2,3")[1]
    assert feed(model, "1.1,-2,1000", "--quantize")[0].tolist() == [-8, -14, 127]


PIXELS = np.random.default_rng(0).integers(0, 256, (5, 6, 3), np.uint8)


@pytest.mark.parametrize(
    ("kind", "flags", "want"),
    [
        ("float[n, 3, h, w]", "", PIXELS.transpose(2, 0, 1)[None] / 255),
        ("float[1, 5, 6, 3]", "--range -1 1", PIXELS[None] / 127.5 - 1),
        ("float[5, 6, 3]", "--bgr --range 0 255 --mean 1,2,3 --std 2", (PIXELS[..., ::-1] - np.array([1, 2, 3])) / 2),
        ("float[n, c, h, w]", "--layout nhwc", PIXELS[None] / 255),
        ("uint8[1, 5, 6, 3]", "", PIXELS[None]),
        ("float[1, 5, 6]", "--range 0 255", np.rint(PIXELS @ [0.299, 0.587, 0.114])[None]),
        (QUANTIZED.format("1x5x6x3"), "", PIXELS[None] - 128.0),
        (QUANTIZED.format("1x5x6x3"), "--range 0 51", np.rint(PIXELS[None] * 0.4) - 10),
    ],
    ids=range(8),
)
def test_pictures_are_laid_out_and_scaled(feed, kind, flags, want):
    got, _ = feed(kind, picture(PIXELS), *flags.split())
    assert got.shape == want.shape
    np.testing.assert_allclose(got, want, atol=1e-5)


def test_pictures_are_resized(feed):
    wide = np.zeros((16, 48), np.uint8)
    wide[:, 12:36] = 255
    fits = {
        fit: feed("uint8[1, 6, 6, 1]", picture(wide), "--fit", fit)[0][0, ..., 0] for fit in ("stretch", "crop", "pad")
    }
    assert (fits["stretch"][:, 0] == 0).all() and (fits["stretch"][:, 2:4] == 255).all()
    assert (fits["crop"] == 255).all()
    assert (fits["pad"][[0, 1, 4, 5]] == 0).all() and (fits["pad"][2:4, 2:4] == 255).all()


def test_pictures_look_as_they_do_in_a_viewer(feed):
    exif = Image.Exif()
    exif[0x112] = 6  # turn it clockwise
    assert np.array_equal(feed("uint8[h, w, 3]", picture(PIXELS, exif=exif))[0], np.rot90(PIXELS, -1))
    assert (feed("uint8[h, w, 3]", picture(np.zeros((5, 5, 4), np.uint8)))[0] == 255).all()
    assert (feed("uint8[h, w, 3]", picture(np.full((5, 5), 257 * 100, np.uint16)))[0] == 100).all()


def test_several_inputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    models.saved("m (float[1] a, float[1] b) => (float[1] y) { y = Sub(a, b) }", tmp_path / "m.onnx")
    np.save("five.npy", [5])
    np.save("two.npy", [2])
    np.savez("named.npz", b=[2], a=[5])
    np.savez("ordered.npz", [5], [2])
    onnx.save_tensor(onnx.numpy_helper.from_array(np.float32([2]), "b"), "b.pb")

    def run(*files):
        return command("lowerdeck", "run", "m.onnx", "--target", "interp", *(f"--input={file}" for file in files))

    for files in (["b=two.npy", "a=five.npy"], ["named.npz"], ["ordered.npz"], ["b.pb", "five.npy"]):
        assert run(*files).out == "y  float32[1]  [3]\n"
    assert "cannot tell which input five.npy is for" in run("five.npy", "two.npy").err
    assert "'b' is missing" in run("a=five.npy").err
    assert "'b' is given twice" in run("named.npz", "b.pb").err
    assert "no input named 'c'" in run("c=five.npy").err
