"""Files as exporters write them, and files that are broken."""

import lowerdeck
import ml_dtypes
import numpy as np
import onnx
import pytest
from commands import succeeding
from lowerdeck import InputError, ModelError, UnsupportedError
from lowerdeck.frontends.onnx import converter
from onnx import helper, numpy_helper
from onnx_models import assert_close, assert_matches_peer, fed, floats, noise, one_node, parsed


def interpreted(model, **options):
    return lowerdeck.compile(model, target="interp", **options)


def with_external_weights(folder):
    model, feeds = one_node("Add", fed(300), -noise(300) * 2)
    folder.mkdir(exist_ok=True)
    onnx.save(model, folder / "m.onnx", save_as_external_data=True, location="weights.bin", size_threshold=0)
    return folder / "m.onnx", feeds


def test_external_data(tmp_path):
    path, feeds = with_external_weights(tmp_path)
    assert_close(interpreted(path).run(feeds), [-feeds["in0"]])
    with pytest.raises(ModelError, match="pass the model's path"):
        interpreted(path.read_bytes())


def test_external_data_beyond_two_gigabytes(tmp_path):
    with open(tmp_path / "big.bin", "wb") as file:  # a hole, which takes no disk
        file.seek(4 * 2**29 + 8)
        file.write(floats(7).tobytes())
    model = parsed("m (int64[2] i) => (float[2] y) { y = Gather(table, i) }")
    table = model.graph.initializer.add(name="table", data_type=1, dims=[2**29 + 3], data_location=1)
    table.external_data.add(key="location", value="big.bin")
    (tmp_path / "m.onnx").write_bytes(model.SerializeToString())
    assert interpreted(tmp_path / "m.onnx")(np.array([5, -1])).tolist() == [0, 7]


def in_hugging_faces_cache(folder):
    """Each file of a snapshot is a link into one folder of blobs."""
    path, feeds = with_external_weights(folder / "snapshot")
    (folder / "blobs").mkdir()
    for name, blob in (("m.onnx", "a1"), ("weights.bin", "b2")):
        path.with_name(name).rename(folder / "blobs" / blob)
        path.with_name(name).symlink_to(f"../blobs/{blob}")
    return path, feeds


def test_a_model_and_its_data_that_are_links_into_one_folder(tmp_path):
    path, feeds = in_hugging_faces_cache(tmp_path)
    assert_close(lowerdeck.compile(path, cache=tmp_path / "cache").run(feeds), [-feeds["in0"]])
    assert len(list((tmp_path / "cache").iterdir())) == 1
    assert '"against": "onnxruntime"' in succeeding("lowerdeck", "check", path, "--json", "--expose", "out0")

    (tmp_path / "blobs/b2").rename(tmp_path / "elsewhere")
    (tmp_path / "blobs/b2").symlink_to("../elsewhere")
    with pytest.raises(ModelError, match="outside the model's"):  # though the cache has a model with these bytes
        lowerdeck.compile(path, cache=tmp_path / "cache")


@pytest.mark.parametrize("is_absolute", [False, True])
def test_a_linked_model_cannot_name_a_blob_itself(is_absolute, tmp_path):
    path, _ = in_hugging_faces_cache(tmp_path)
    model = onnx.load(path, load_external_data=False)
    model.graph.initializer[0].external_data[0].value = f"{tmp_path if is_absolute else '..'}/blobs/b2"
    path.write_bytes(model.SerializeToString())
    with pytest.raises(ModelError, match="outside the model's"):
        interpreted(path)


@pytest.mark.parametrize("way", ["parent", "absolute", "link", "missing", "short"])
def test_external_data_that_cannot_be_used(way, tmp_path):
    path, _ = with_external_weights(tmp_path / "model")
    inside, outside = path.with_name("weights.bin"), tmp_path / "weights.bin"
    inside.rename(outside)
    model = onnx.load(path, load_external_data=False)
    model.graph.initializer[0].external_data[0].value = {"parent": "../weights.bin", "absolute": str(outside)}.get(
        way, inside.name
    )
    path.write_bytes(model.SerializeToString())
    if way == "link":
        inside.symlink_to(outside)
    if way == "short":
        inside.write_bytes(outside.read_bytes()[:-1])
    with pytest.raises(
        ModelError, match={"missing": "missing", "short": "beyond the end"}.get(way, "outside the model's")
    ):
        interpreted(path)


@pytest.mark.parametrize("dtype", [np.float32, np.bool_, ml_dtypes.bfloat16, ml_dtypes.int4, ml_dtypes.uint2])
def test_large_weights_in_a_file(dtype, tmp_path):
    weights = np.random.default_rng(0).integers(0, 2, (999, 333)).astype(dtype)
    model, _ = one_node("Cast", weights, to=1, opset=25)
    onnx.save(model, tmp_path / "m.onnx")
    np.testing.assert_array_equal(interpreted(tmp_path / "m.onnx")(), weights.astype(np.float32))


@pytest.mark.parametrize("indices", [[1, 5], [[0, 1], [1, 2]]])
def test_sparse_initializers(indices):
    model = parsed("m (float[2, 3] x) => (float[2, 3] y) { y = Add(x, w) }")
    parts = numpy_helper.from_array(floats(4, 9), "w"), numpy_helper.from_array(np.array(indices))
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(*parts, [2, 3]))
    assert interpreted(model)(np.zeros((2, 3), np.float32)).tolist() == [[0, 4, 0], [0, 0, 9]]


def test_an_untidy_graph():
    model = parsed("""m (float[?, -1] "入力 x", float[2] w, int64 unused) => (int32[7] y, float[] "入力 x", float[2] w)
        <float[2] w = {1, 2}, int8[9, 9, 9] t> {
        y = Neg(t)
        dead = NoSuchOperator(t)
        t = Add("入力 x", w)
    }""")
    compiled, x = interpreted(model), noise(3, 2)
    assert [info.name for info in compiled.inputs] == ["入力 x", "unused"]
    assert_close(compiled(x, np.array(0)), [-(x + floats(1, 2)), x, floats(1, 2)])
    replaced = interpreted(model, constants={"w": [0, 0], "unused": 3}, outputs=["t"])
    assert_close([replaced(x)], [x])


@pytest.mark.parametrize("names", [("?", "?"), ("None", "None"), ("n", "n + 1"), ("高さ", "幅"), ("lambda", "i0")])
def test_open_sizes_that_are_not_known_to_be_equal(names):
    model = parsed(f'm (float["{names[0]}", "{names[1]}"] x) => (float[] y) {{ y = Transpose(x) }}')
    assert_matches_peer(model, {"x": noise(2, 5)}, target="interp")


def test_local_functions_with_attributes_and_defaults():
    model = parsed("""m (float[4] x) => (float[4] y) { a = local.Twice<slope = 0.5>(x) y = local.Twice(a) }
    <domain: "local", opset_import: ["local" : 1]>
    Twice<slope>(p) => (r) { q = local.Leak<alpha: float = @slope>(p) r = local.Leak<alpha: float = @slope>(q) }
    <domain: "local", opset_import: ["" : 18]>
    Leak<alpha: float = 0.25>(p) => (q) { q = LeakyRelu<alpha: float = @alpha>(p) }""")
    assert interpreted(model)(floats(-64, 1, 0, -128)).tolist() == [-1, 1, 0, -2]


def test_a_converter_of_the_users():
    @converter("Power", domain="test.files")
    def power(graph, node):
        return node.input(0) ** node.real("exponent")

    model, _ = one_node("Power", fed(2), domain="test.files", exponent=3.0)
    assert_close([interpreted(model)(floats(2, 3))], [floats(8, 27)])


def test_every_unsupported_operator_is_listed():
    model = parsed("""m (float[2] x, bool c) => (float[2] y) {
        [first] a = Mystery(x)
        b = local.Wrapper(a)
        y = If(c) <then_branch = t () => (float[2] p) { [third] p = local.Riddle(b) },
            else_branch = e () => (float[2] b) {}>
    }
    <domain: "local", opset_import: ["" : 18]> Wrapper(p) => (q) { [second] q = Enigma(p) }""")
    with pytest.raises(UnsupportedError) as caught:
        interpreted(model)
    assert caught.value.message.splitlines()[1:] == [
        "  Enigma (opset 18), in node 'second'",
        "  Mystery (opset 18), in node 'first'",
        "  local.Riddle (opset 1), in node 'third'",
    ]


DOUBLING = "\n".join(
    f'<domain: "local"> F{i}(p) => (r) {{ q = local.F{i + 1}(p) r = local.F{i + 1}(q) }}' for i in range(40)
)


@pytest.mark.parametrize(
    ("body", "functions", "error", "message"),
    [
        ("y = Relu<slope = 2>(x)", "", UnsupportedError, r"(?s)node 'y' \(Relu, opset 18\).*attribute 'slope'"),
        ("y = SwiGLU<slope = 2>(x, x)", "", UnsupportedError, "SwiGLU"),
        ("y = Relu(x, x)", "", UnsupportedError, "input 1"),
        ("y, z = Relu(x)", "", UnsupportedError, "no output 1"),
        ("y = Add(x)", "", ModelError, "input 1 is missing"),
        ("y = Softmax<axis = 1.0>(x)", "", ModelError, "'axis' must be of type INT"),
        ("y = Softmax<axis = 3>(x)", "", ModelError, "axis 3 is not an axis"),
        ("y = ArgMax<keepdims = 2>(x)", "", ModelError, "must be 0 or 1"),
        ("y = Relu(nowhere)", "", ModelError, "nothing defines the tensor 'nowhere'"),
        ("y = Add(x, z) z = Relu(y)", "", ModelError, "cycle"),
        ("y = Relu(x) y = Neg(x)", "", ModelError, "computed twice"),
        ("y = Cast<to = 8>(x)", "", UnsupportedError, "string"),
        ("s = Constant<value_ints = [1000000, 1000000]>() y = ConstantOfShape(s)", "", UnsupportedError, "limit"),
        ("y = local.F(x)", '<domain: "local"> F(p) => (q) { q = local.F(p) }', ModelError, "calls itself"),
        ("y = local.F0(x)", DOUBLING + '<domain: "local"> F40(p) => (q) { q = Neg(p) }', UnsupportedError, "nodes"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_refusals(body, functions, error, message):
    with pytest.raises(error, match=message):
        interpreted(parsed(f"m (float[2] x) => (float[] y) {{ {body} }}\n{functions}"))


@pytest.mark.parametrize(
    "options",
    [
        {"shapes": {"z": (1, 2)}},
        {"shapes": {"x": (1, 3)}},
        {"constants": {"x": None}},
        {"constants": {"x": [[0.5, 1]]}},
        {"constants": {"x": np.array([[2**32 - 1, 1]], np.uint32)}},
        {"constants": {"x": [[2**31, 1]]}},
        {"constants": {"x": [[1 + 0j, 1]]}},
        {"constants": {"x": np.zeros((1, 2), "datetime64[s]")}},
        {"outputs": ["z"]},
    ],
)
def test_options_that_do_not_fit(options):
    with pytest.raises(InputError, match=r"'[xz]'"):
        interpreted(parsed("m (int32[n, 2] x) => (int32[] y) { y = Neg(x) }"), **options)


def test_an_opset_from_the_future_is_refused():
    with pytest.raises(UnsupportedError, match="opset 999"):
        interpreted(parsed("m (float[2] x) => (float[] y) { y = Neg(x) }", opset=999))
