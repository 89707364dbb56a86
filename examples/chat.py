"""Chat in a terminal. It needs `pip install 'tokenizers>=1' jinja2`.

    python chat.py MODEL [FILE]

MODEL is a folder, or a name on Hugging Face. FILE is the ONNX file in it, from Optimum or ONNX Runtime's builder.
"""

import json
import sys
from collections.abc import Iterator
from pathlib import Path

import lowerdeck
import numpy as np
from huggingface_hub import snapshot_download
from jinja2.sandbox import SandboxedEnvironment
from tokenizers import Tokenizer

LONGEST_ANSWER = 256


class Chat:
    def __init__(self, folder: Path, file: str) -> None:
        self.model = lowerdeck.compile(folder / file, state={"past_key_values.*": "present.*"}, cache=True)
        self.tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json")).compile()
        self.settings = json.loads((folder / "tokenizer_config.json").read_bytes())
        template = self.settings.get("chat_template") or (folder / "chat_template.jinja").read_text(encoding="utf-8")
        self.template = SandboxedEnvironment(trim_blocks=True, lstrip_blocks=True).from_string(template)
        self.messages: list[dict[str, str]] = []
        self.seen: list[int] = []  # the tokens that are in the model's cache

    def next_token(self, tokens: list[int]) -> int:
        start, end = len(self.seen), len(self.seen) + len(tokens)
        inputs = {"input_ids": [tokens], "attention_mask": [[1] * end], "position_ids": [[*range(start, end)]]}
        inputs["use_cache_branch"] = [start > 0]
        logits = self.model.run({info.name: np.array(inputs[info.name]) for info in self.model.inputs})[0]
        self.seen += tokens
        return int(logits[0, -1].argmax())

    def answer(self, question: str) -> Iterator[str]:
        self.messages.append({"role": "user", "content": question})
        text = self.template.render(self.settings, messages=self.messages, add_generation_prompt=True)
        prompt = self.tokenizer.encode(text, add_special_tokens=False).ids
        if prompt[: len(self.seen)] != self.seen:  # the template has spelled an earlier turn in another way
            self.model.reset()
            self.seen = []
        self.messages.append(reply := {"role": "assistant", "content": ""})
        tokens, stream = prompt[len(self.seen) :], self.tokenizer.decode_stream(skip_special_tokens=True)
        for _ in range(LONGEST_ANSWER):
            tokens = [self.next_token(tokens)]
            if self.tokenizer.id_to_token(tokens[0]) == self.settings["eos_token"]:
                break
            reply["content"] += (piece := stream.step(tokens[0]) or "")
            yield piece


if __name__ == "__main__":
    name, file = [*sys.argv[1:], "model.onnx"][:2] if sys.argv[1:] else sys.exit(__doc__)
    folder = name if Path(name).is_dir() else snapshot_download(name, allow_patterns=["*.json", "*.jinja", f"{file}*"])
    chat = Chat(Path(folder), file)
    print("> ", end="", flush=True)
    for line in sys.stdin:
        for piece in chat.answer(line.strip()):
            print(piece, end="", flush=True)
        print("\n> ", end="", flush=True)
