"""Times a language model beside ONNX Runtime and llama.cpp, as a Markdown table of tokens a second.

    python benchmarks/chat.py MODEL.onnx [--gguf FILE] [--threads N]

The model is from ONNX Runtime's model builder. Each engine has a process of its own and extends its cache in place, and
the best of three rounds counts. `--gguf` needs llama-bench on the path.
"""

import argparse
import json
import multiprocessing
import statistics
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

PROMPTS, DEPTHS, STEPS, ROUNDS = (128, 1024), (128, 1024, 4096), 24, 3
Step = Callable[[np.ndarray, int], Any]  # takes new tokens, and the length with them


def inputs_for(tokens: np.ndarray, length: int) -> dict[str, np.ndarray]:
    return {"input_ids": tokens[None], "attention_mask": np.ones((1, length), np.int64)}


def in_lowerdeck(path: Path, threads: int) -> Step:
    import lowerdeck

    model = lowerdeck.compile(path, threads=threads, state={"past_key_values.*": "present.*"})

    def step(tokens: np.ndarray, length: int) -> Any:
        if len(tokens) == length:
            model.reset()
        return model.run(inputs_for(tokens, length))

    return step


def in_onnxruntime(path: Path, threads: int) -> Step:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(path, options)
    sizes = json.loads(path.with_name("genai_config.json").read_bytes())["model"]["decoder"]
    shape = 1, sizes["num_key_value_heads"], DEPTHS[-1] + STEPS, sizes["head_size"]
    bound, names = session.io_binding(), [x.name for x in session.get_inputs() if x.name.startswith("past")]
    caches = {name: onnxruntime.OrtValue.ortvalue_from_numpy(np.zeros(shape, np.float32)) for name in names}

    def step(tokens: np.ndarray, length: int) -> Any:
        for name, array in inputs_for(tokens, length).items():
            bound.bind_cpu_input(name, array)
        bound.bind_output("logits")
        session.run_with_iobinding(bound)
        return caches

    for name, cache in caches.items():
        bound.bind_ortvalue_input(name, cache)
        bound.bind_ortvalue_output(name.replace("past_key_values", "present"), cache)
    return step


def measured(engine: Callable[[Path, int], Step], path: Path, threads: int) -> list[float]:
    tokens, start = np.random.default_rng(0).integers(0, 1000, DEPTHS[-1] + STEPS), time.perf_counter()
    (step := engine(path, threads))(tokens[:8], 8)
    first, resident = time.perf_counter() - start, int(Path("/proc/self/statm").read_bytes().split()[1]) / 256

    def rate(begin: int, end: int) -> float:
        start = time.perf_counter()
        step(tokens[begin:end], end)
        return (end - begin) / (time.perf_counter() - start)

    prompts, decoding = [], []
    for depth in DEPTHS:
        prompts.append(rate(0, depth))
        decoding.append(statistics.median(rate(at, at + 1) for at in range(depth, depth + STEPS)))
    return [*prompts[: len(PROMPTS)], *decoding, -first, -resident]  # so that more is better


def in_llama_cpp(path: Path, threads: int) -> list[float]:
    listed = lambda counts: ",".join(map(str, counts))
    runs = ["-p", listed(PROMPTS), "-n", "0"], ["-p", "0", "-n", str(STEPS), "-d", listed(DEPTHS)]
    command = ["llama-bench", "-m", path, "-t", str(threads), "-r", "1", "-o", "json"]
    reports = (subprocess.run([*command, *own], capture_output=True, check=True).stdout for own in runs)
    return [row["avg_ts"] for report in reports for row in json.loads(report)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", type=Path)
    parser.add_argument("--gguf", type=Path)
    parser.add_argument("--threads", type=int, default=2)
    flags, rounds = parser.parse_args(), dict[str, list[list[float]]]()
    for _ in range(ROUNDS):
        for name, engine in (("lowerdeck", in_lowerdeck), ("ONNX Runtime", in_onnxruntime)):
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                rounds.setdefault(name, []).append(pool.apply(measured, (engine, flags.model, flags.threads)))
        if flags.gguf:
            rounds.setdefault("llama.cpp", []).append(in_llama_cpp(flags.gguf, flags.threads))
    titles = [
        *(f"Prompt of {n:,}" for n in PROMPTS),
        *(f"Decode at {n:,}" for n in DEPTHS),
        "First token, s",
        "Resident MB",
    ]
    print(f"| | {' | '.join(titles)} |\n| --- |{' ---: |' * len(titles)}")
    for name, figures in rounds.items():
        cells = [f"{best:,.{int(best < 20)}f}" for best in np.abs(np.max(figures, 0))]
        print(f"| {name} | {' | '.join(cells)} |{' |' * (len(titles) - len(cells))}")


if __name__ == "__main__":
    main()
