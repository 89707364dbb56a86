"""Ranks sentences by how near they are in meaning to the first. It needs `pip install 'tokenizers>=1'`.

    python embed.py Xenova/all-MiniLM-L6-v2 "How do I bake bread?" "Knead the dough." "The train is late."

The model is a name on Hugging Face, or a folder with `tokenizer.json` and `onnx/model.onnx`.
"""

import sys
from pathlib import Path

import lowerdeck
import numpy as np
from huggingface_hub import snapshot_download
from tokenizers import Padding, Tokenizer, Truncation

FILES = ["tokenizer.json", "onnx/model.onnx"]


def embed(folder: Path, sentences: list[str]) -> np.ndarray:
    """A vector of length 1 for each: the mean of its tokens' vectors."""
    tokenizer, model = (
        Tokenizer.from_file(str(folder / FILES[0])).compile(),
        lowerdeck.compile(folder / FILES[1], cache=True),
    )
    encoded = tokenizer.encode_batch(sentences, padding=Padding(), truncation=Truncation(256))
    inputs = {
        "input_ids": np.array([one.ids for one in encoded]),
        "attention_mask": np.array([one.attention_mask for one in encoded]),
        "token_type_ids": np.array([one.type_ids for one in encoded]),
    }
    tokens = model.run({info.name: inputs[info.name] for info in model.inputs})[0]
    sums = (tokens * inputs["attention_mask"][..., None]).sum(1)
    return sums / np.linalg.norm(sums, axis=1, keepdims=True)


if __name__ == "__main__":
    name, *sentences = sys.argv[1:] if len(sys.argv) > 3 else sys.exit(__doc__)
    query, *others = embed(
        Path(name if Path(name).is_dir() else snapshot_download(name, allow_patterns=FILES)), sentences
    )
    for nearness, sentence in sorted(zip(np.dot(others, query), sentences[1:]), reverse=True):
        print(f"{nearness:.2f}  {sentence}")
