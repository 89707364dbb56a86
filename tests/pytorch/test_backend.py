"""`torch.compile(backend="lowerdeck")` against eager mode. `make test-torch` runs these."""

import copy
import subprocess
import sys

import numpy as np
import pytest
import torch
import transformers
from lowerdeck import UnsupportedError, api
from torch import nn
from torch.testing import assert_close

pytestmark = pytest.mark.filterwarnings("error:.*weights keep changing")


@pytest.fixture(autouse=True)
def compilations(monkeypatch):
    seen, compile = [], api.compile
    monkeypatch.setattr(api, "compile", lambda *given, **named: seen.append(named) or compile(*given, **named))
    torch.compiler.reset()
    torch.manual_seed(0)
    with torch.no_grad():
        yield seen


def compiled(module, **options):
    return torch.compile(module, backend="lowerdeck", **options)


def network():
    return nn.Sequential(nn.Linear(4, 6), nn.BatchNorm1d(6), nn.ReLU(inplace=True), nn.Linear(6, 2)).eval()


def test_the_entry_point_needs_no_import():
    script = """if True:
        import sys, torch
        with torch.inference_mode():
            module, x = torch.nn.Linear(2, 3), torch.rand(4, 2)
            torch.testing.assert_close(torch.compile(module, backend="lowerdeck")(x), module(x))
        assert "lowerdeck.runtime.native" in sys.modules"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, done.stdout + done.stderr) == (0, "")


def test_a_pretrained_model_compiles_once_for_all_shapes(tmp_path, compilations):
    sizes = {"hidden_size": 48, "intermediate_size": 64, "num_hidden_layers": 1, "vocab_size": 100}
    transformers.BertModel(transformers.BertConfig(**sizes)).save_pretrained(tmp_path)
    module = transformers.BertModel.from_pretrained(tmp_path)
    fast = compiled(module, dynamic=True)
    for shape in [(2, 5), (3, 17), (7, 7)]:
        tokens = torch.randint(100, shape)
        mask = (torch.arange(shape[1]) < torch.randint(2, shape[1], (shape[0], 1))).long()
        assert_close(dict(fast(tokens, mask)), dict(module(tokens, mask)))
    assert len(compilations) == 1 and len(compilations[0]["constants"]) >= len(list(module.parameters()))
    module.pooler.dense.weight.data[3, 3] += 1
    assert_close(dict(fast(tokens, mask)), dict(module(tokens, mask)))


CHANGES = {
    "in place": lambda module: module[0].weight.mul_(2),
    "one element through data": lambda module: module[3].weight.data[1].data[2:3].add_(5),
    "new data": lambda module: setattr(module[0].weight, "data", torch.rand(6, 4)),
    "a new parameter": lambda module: setattr(module[3], "bias", nn.Parameter(torch.ones(2))),
    "a buffer": lambda module: module[1].running_mean.sub_(1),
    "a checkpoint": lambda module: module.load_state_dict(network().state_dict()),
    "through numpy": lambda module: module[3].bias.detach().numpy().fill(3),
}


def test_weights_that_change():
    module, x = network(), torch.rand(5, 4)
    fast = compiled(module)
    with pytest.warns(UserWarning, match="keep changing"):
        for name, change in CHANGES.items():
            before = fast(x)
            change(module)
            assert not torch.allclose(module(x), before), name
            assert_close(fast(x), module(x), msg=name)


def test_a_change_reaches_every_graph_and_instances_keep_their_own_weights(compilations):
    modules, inputs = [network(), network()], [torch.rand(5, 4), torch.rand(3, 4)]
    pairs = [(compiled(module, dynamic=False), module) for module in modules]
    for count in (4, 6, 6):
        for (fast, module), x in ((pair, x) for pair in pairs for x in inputs):
            assert_close(fast(x), module(x))
        assert len(compilations) == count
        modules[0][3].bias.data.fill_(7)


@pytest.mark.parametrize("is_numpys", [False, True])
def test_weights_that_numpy_can_write(is_numpys, compilations):
    module, x = nn.Linear(4, 2), torch.rand(5, 4)
    array = np.ones((2, 4), "f") if is_numpys else module.weight.detach().numpy()
    if is_numpys:
        module.weight.data = torch.from_numpy(array)
    with pytest.warns(UserWarning, match="share their memory"):
        (fast := compiled(module))(x)
    array[0, 0] = 9
    assert module.weight[0, 0] == 9
    assert_close(fast(x), module(x))
    assert len(compilations) == 1


def test_python_numbers():
    def function(x, count, scale):
        return x[:count] * scale + count, x.shape[0] * 2

    fast, x = compiled(function, dynamic=True), torch.rand(9, 4)
    for count, scale in [(3, 0.5), (5, 0.5), (12, 0.5), (5, 2.5)]:
        assert_close(fast(x, count, scale), function(x, count, scale))


def test_sizes_that_only_the_exporter_assumes():
    def function(x):
        return nn.functional.adaptive_avg_pool2d(x, 2)

    fast = compiled(function, dynamic=True)
    for shape in [(2, 3, 4, 6), (2, 3, 8, 10), (2, 3, 5, 7)]:
        assert_close(fast(x := torch.rand(shape)), function(x))


def test_types_strides_and_views():
    def function(a, b, c):
        return a + a, ~b, c.sum(), c[1:].t()

    inputs = torch.rand(3, 2).bfloat16().t(), torch.tensor([True, False]), torch.arange(6).view(3, 2)
    results = compiled(function)(*inputs)
    assert_close(results, function(*inputs), rtol=0, atol=0)
    assert results[3].data_ptr() == inputs[2][1].data_ptr()


def test_a_graph_break():
    def function(x):
        y = x.exp()
        return y + 1 if y.sum() > 3 else y - 1

    for x in (torch.ones(2), torch.zeros(2)):
        assert_close(compiled(function)(x), function(x))


def test_gradients_are_refused():
    with torch.enable_grad(), pytest.raises(Exception, match=r"needs gradients\s+help: .*no_grad"):
        compiled(network())(torch.rand(5, 4))


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x.add_(1) * 2, "in place"),
        (lambda x: x.add_(1), "in place"),
        (network().train(), "in place"),
        (nn.Dropout(0.5), "random numbers"),
        (lambda x: torch.linalg.eigvalsh(x[:4]), "cannot export.*eigh"),
    ],
)
def test_refusals(function, message):
    before = copy.deepcopy(x := torch.rand(5, 4))
    with pytest.raises(UnsupportedError, match=message):
        compiled(function)(x)
    assert torch.equal(x, before)


def test_options(compilations):
    compiled(lambda x: -x, options={"threads": 3})(torch.ones(2))
    assert compilations[0]["threads"] == 3
    with pytest.raises(Exception, match="no option 'fast'"):
        compiled(lambda x: x + 1, options={"fast": True})(torch.ones(2))
