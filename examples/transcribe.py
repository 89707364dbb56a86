"""Transcribes English speech with Whisper, 30 seconds at a time. It needs `pip install 'tokenizers>=1'`.

optimum-cli export onnx -m openai/whisper-tiny whisper
python transcribe.py whisper speech.wav
"""

import sys
import wave
from collections.abc import Iterator
from pathlib import Path

import lowerdeck
import numpy as np
from tokenizers import Tokenizer

RATE, WINDOW, HOP, LONGEST_TEXT = 16000, 400, 160, 224
PROMPT = ["<|startoftranscript|>", "<|en|>", "<|transcribe|>", "<|notimestamps|>"]


def samples_of(path: str) -> np.ndarray:
    with wave.open(path) as file:
        if file.getsampwidth() != 2:
            sys.exit(f"error: {path} must have samples of 16 bits")
        mono = np.frombuffer(file.readframes(-1), "<i2").reshape(-1, file.getnchannels()).mean(1) / 32768
        count = len(mono) * RATE // file.getframerate()
    return np.fft.irfft(np.fft.rfft(mono), count) * count / len(mono) if count else mono[:0]


def log_mel(samples: np.ndarray, bands: int, frames: int) -> np.ndarray:
    """Slaney's scale is linear up to 1 kHz, which is 15 mel, and logarithmic above."""
    mels = np.linspace(0, 15 + 27 * np.log(RATE / 2000) / np.log(6.4), bands + 2)
    edges = np.where(mels < 15, mels * 200 / 3, 1000 * 6.4 ** ((mels - 15) / 27))
    triangles = np.array(
        [np.interp(np.fft.rfftfreq(WINDOW, 1 / RATE), edges[at : at + 3], [0, 1, 0]) for at in range(bands)]
    )
    padded = np.pad(np.pad(samples, (0, frames * HOP - len(samples))), WINDOW // 2, "reflect")
    windows = np.lib.stride_tricks.sliding_window_view(padded, WINDOW)[::HOP][:frames] * np.hanning(WINDOW + 1)[:-1]
    power = (triangles * 2 / (edges[2:] - edges[:-2])[:, None]) @ np.abs(np.fft.rfft(windows)).T ** 2
    levels = np.log10(np.maximum(power, 1e-10))
    return (np.maximum(levels, levels.max() - 8) / 4 + 1).astype(np.float32)


def transcribe(folder: Path, samples: np.ndarray) -> Iterator[str]:
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json")).compile()
    encoder = lowerdeck.compile(folder / "encoder_model.onnx", cache=True)
    own = {
        "past_key_values.*.decoder.key": "present.*.decoder.key",
        "past_key_values.*.decoder.value": "present.*.decoder.value",
    }
    decoder = lowerdeck.compile(folder / "decoder_with_past_model.onnx", state=own, cache=True)
    # The keys and values of the speech are the same for every token. The decoder's other file has their projections.
    names = [info.name for info in decoder.inputs if ".encoder." in info.name]
    outputs, unused = [name.replace("past_key_values", "present") for name in names], {"input_ids": [[0]]}
    project = lowerdeck.compile(folder / "decoder_model.onnx", outputs=outputs, constants=unused, cache=True)
    _, bands, frames = encoder.inputs[0].shape
    for start in range(0, len(samples), frames * HOP):
        heard = encoder(log_mel(samples[start : start + frames * HOP], bands, frames)[None])
        speech, tokens = dict(zip(names, project(heard))), [tokenizer.token_to_id(word) for word in PROMPT]
        decoder.reset()
        for at in range(LONGEST_TEXT):
            if tokens[at] == tokenizer.token_to_id("<|endoftext|>"):
                break
            logits = decoder.run({"input_ids": [[tokens[at]]], **speech})[0]
            tokens += [int(logits[0, -1].argmax())] if at + 1 == len(tokens) else []
        yield tokenizer.decode(tokens).strip()


if __name__ == "__main__":
    folder, path = sys.argv[1:] if len(sys.argv) == 3 else sys.exit(__doc__)
    for text in transcribe(Path(folder), samples_of(path)):
        print(text, flush=True)
