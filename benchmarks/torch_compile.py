"""Times `torch.compile(backend="lowerdeck")` in turns with eager mode and Inductor. Fails unless it matches eager mode.

    python benchmarks/torch_compile.py [--threads N] [--rounds N] [--no-inductor] [NAME…]

The models have their published sizes and random weights.
"""

import argparse
import copy
import time

import torch
import transformers

MODELS = {
    "resnet-50": lambda: (transformers.ResNetModel(transformers.ResNetConfig()), torch.rand(1, 3, 224, 224)),
    "bert-base": lambda: (transformers.BertModel(transformers.BertConfig()), torch.randint(30000, (1, 128))),
    "vit-base": lambda: (transformers.ViTModel(transformers.ViTConfig()), torch.rand(1, 3, 224, 224)),
}
TOLERANCE = 1e-4  # on the relative L2 error


def seconds(module: torch.nn.Module, x: torch.Tensor) -> float:
    start = time.perf_counter()
    module(x)
    return time.perf_counter() - start


def compare(name: str, backends: list[str], rounds: int) -> None:
    torch.compiler.reset()
    torch.manual_seed(0)
    module, x = MODELS[name]()
    runs = {"eager": module.eval()} | {key: torch.compile(copy.deepcopy(module), backend=key) for key in backends}
    first = {key: seconds(run, x) for key, run in runs.items()}
    pairs = zip(runs["lowerdeck"](x).values(), module(x).values(), strict=True)
    error = max(float((got - wanted).norm() / wanted.norm()) for got, wanted in pairs)
    assert error < TOLERANCE, f"{name} differs from eager mode by {error:.1e}"
    best = dict.fromkeys(runs, float("inf"))
    for key in [*runs] * rounds:
        time.sleep(0.05)  # until the last one's threads have stopped spinning
        best[key] = min(best[key], seconds(runs[key], x), seconds(runs[key], x))
    for key, taken in best.items():
        figures = f"{1e3 * taken:7.1f} ms  {taken / best['lowerdeck']:5.2f}×  first call {first[key]:5.1f} s"
        print(f"{name:10} {key:10} {figures}", f" error {error:.0e}" * (key == "lowerdeck"), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", default=list(MODELS), help=", ".join(MODELS))
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--no-inductor", action="store_true", help="it needs a C++ compiler, and minutes")
    options = parser.parse_args()
    torch.set_num_threads(options.threads)
    with torch.no_grad():
        for name in options.names:
            compare(name, ["lowerdeck"] + ["inductor"] * (not options.no_inductor), options.rounds)


if __name__ == "__main__":
    main()
