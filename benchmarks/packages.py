"""Runs packages that wrap ONNX Runtime, as they are, on it and on lowerdeck. Fails unless their results match.

    python benchmarks/packages.py [--rounds N] [NAME…]

Each runtime has a process of its own, and the two take turns. The speech is from `espeak-ng`.
"""

import argparse
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
import wave
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path

import numpy as np

LINES = ["The quick brown fox", "jumps over 13 lazy dogs", "Invoice 2048, total 97.50", "Compilers should be readable"]
TOLERANCE = 1e-4  # on probabilities and unit vectors


def rapidocr(folder: Path) -> Callable[[], tuple]:
    from PIL import Image, ImageDraw, ImageFont
    from rapidocr_onnxruntime import RapidOCR

    page = Image.new("RGB", (800, 400), "white")
    ImageDraw.Draw(page).multiline_text((40, 40), "\n".join(LINES), "black", ImageFont.load_default(40), spacing=40)
    engine = RapidOCR()

    def run() -> tuple:
        boxes, texts, scores = zip(*engine(np.array(page))[0])
        assert len(texts) >= len(LINES)
        return (texts, boxes), scores

    return run


def magika(folder: Path) -> Callable[[], tuple]:
    from magika import Magika

    library, engine = Path(os.__file__).parent, Magika()
    files = [*sorted(library.glob("c*.py"))[:8], library / "pydoc_data/_pydoc.css", Path(sys.executable).resolve()]

    def run() -> tuple:
        results = engine.identify_paths(files)
        return [str(result.output.label) for result in results], [result.score for result in results]

    return run


def silero_vad(folder: Path) -> Callable[[], tuple]:
    import torch
    from silero_vad import get_speech_timestamps, load_silero_vad

    with wave.open(str(folder / "speech.wav")) as file:
        samples, rate = np.frombuffer(file.readframes(file.getnframes()), "<i2") / 32768, file.getframerate()
    speech = np.interp(np.arange(0, len(samples), rate / 16000), np.arange(len(samples)), samples)
    audio = torch.tensor(np.concatenate([speech, np.zeros(16000), speech]), dtype=torch.float32)
    model = load_silero_vad(onnx=True)

    def run() -> tuple:
        spans = get_speech_timestamps(audio, model)
        assert len(spans) >= 2
        return spans, model.audio_forward(audio, 16000).numpy()

    return run


def fastembed(folder: Path) -> Callable[[], tuple]:
    from fastembed import TextEmbedding
    from fastembed.common.model_description import ModelSource, PoolingType

    name = "Xenova/all-MiniLM-L6-v2"
    TextEmbedding.add_custom_model(name, PoolingType.MEAN, True, ModelSource(hf=name), 384, "onnx/model.onnx")
    engine = TextEmbedding(name, cache_dir=str(folder))
    texts = [" ".join((LINES * 4)[: count + 1]) for count in range(16)]
    return lambda: ((), np.stack(list(engine.embed(texts))))


PACKAGES = {package.__name__: package for package in (rapidocr, magika, silero_vad, fastembed)}


def serve(name: str, is_ours: bool, folder: Path, pipe: Connection) -> None:
    if is_ours:
        import lowerdeck.onnxruntime

        lowerdeck.onnxruntime.install()
    import onnxruntime

    opened, start_session = [], onnxruntime.InferenceSession.__init__

    def timed_start(session: object, *arguments: object, **options: object) -> None:
        start = time.perf_counter()
        start_session(session, *arguments, **options)
        opened.append(time.perf_counter() - start)

    onnxruntime.InferenceSession.__init__ = timed_start
    run = PACKAGES[name](folder)
    pipe.send((run(), sum(opened)))
    assert opened and ("lowerdeck.runtime.native" in sys.modules) == is_ours
    while pipe.recv():
        start = time.perf_counter()
        run()
        pipe.send(time.perf_counter() - start)


def started(name: str, is_ours: bool, folder: Path) -> tuple:
    """The pipe to a new process, its results, and the seconds that its sessions took to open."""
    here, there = multiprocessing.Pipe()
    multiprocessing.get_context("spawn").Process(target=serve, args=(name, is_ours, folder, there), daemon=True).start()
    there.close()
    return here, *here.recv()


def compare(name: str, folder: Path, rounds: int) -> None:
    cold, _, compiling = started(name, True, folder)
    cold.send(False)
    ours, (exact, close), opening = started(name, True, folder)
    theirs, (wanted_exact, wanted_close), their_opening = started(name, False, folder)
    assert exact == wanted_exact, f"{name}: {exact} is not {wanted_exact}"
    np.testing.assert_allclose(close, wanted_close, rtol=0, atol=TOLERANCE, err_msg=name)
    best = {ours: np.inf, theirs: np.inf}
    for pipe in [ours, theirs] * rounds:
        time.sleep(0.1)  # until the other's threads have stopped spinning
        pipe.send(True)
        best[pipe] = min(best[pipe], pipe.recv())
    for pipe in best:
        pipe.send(False)
    figures = [f"{1e3 * best[ours]:.1f}", f"{1e3 * best[theirs]:.1f}", f"{best[theirs] / best[ours]:.2f}×"]
    figures += [f"{seconds:.2f}" for seconds in (compiling, opening, their_opening)]
    print("|", " | ".join([name, *figures, f"{np.abs(np.subtract(close, wanted_close)).max():.0e}"]), "|", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", default=list(PACKAGES), help=", ".join(PACKAGES))
    parser.add_argument("--rounds", type=int, default=7)
    options = parser.parse_args()
    print("| Package | Run, ms | ONNX Runtime | Speed-up | First start, s | Later starts | ONNX Runtime | Difference |")
    with tempfile.TemporaryDirectory() as folder:
        os.environ["XDG_CACHE_HOME"] = folder
        if "silero_vad" in options.names:
            subprocess.run(["espeak-ng", "-w", Path(folder, "speech.wav"), ". ".join(LINES)], check=True)
        for name in options.names:
            compare(name, Path(folder), options.rounds)


if __name__ == "__main__":
    main()
