"""The examples for chat, speech and embeddings, each with a tiny generated model."""

import json
import runpy
import wave
from pathlib import Path

import decoders
import numpy as np
import pytest
from small_models import from_text, saved
from tokenizers import Tokenizer

EXAMPLES = Path(__file__).parents[2] / "examples"


def save_tokenizer(folder, words):
    model = {"type": "WordLevel", "vocab": {word: at for at, word in enumerate(words)}, "unk_token": words[0]}
    special = {"single_word": False, "lstrip": False, "rstrip": False, "normalized": False, "special": True}
    added = [{"id": at, "content": word, **special} for at, word in enumerate(words) if word.startswith("<|")]
    content = {"version": "1.0", "added_tokens": added, "pre_tokenizer": {"type": "WhitespaceSplit"}, "model": model}
    (folder / "tokenizer.json").write_text(json.dumps(content), encoding="utf-8")
    return Tokenizer.from_file(str(folder / "tokenizer.json")).compile()


@pytest.mark.parametrize("is_merged", [False, True])
def test_chat(is_merged, tmp_path):
    source = decoders.decoder("Concat" if is_merged else "GroupQueryAttention")
    example = runpy.run_path(str(EXAMPLES / "chat.py"))
    saved(decoders.merged() if is_merged else source, tmp_path / "model.onnx")
    tokenizer = save_tokenizer(tmp_path, ["<|end|>", *(f"w{at}" for at in range(1, decoders.WORDS))])
    template = "{% for message in messages %}{{ message.content }} {% endfor %}"
    (tmp_path / "tokenizer_config.json").write_text(json.dumps({"chat_template": template, "eos_token": "<|end|>"}))
    example["Chat"].answer.__globals__["LONGEST_ANSWER"] = 4
    chat, history = example["Chat"](tmp_path, "model.onnx"), []
    for question in ("w5 w17 w3", "w40 w8"):
        history += tokenizer.encode(question).ids
        for _ in range(4):  # all of it anew for each token
            feeds = {"input_ids": np.array([history]), "attention_mask": np.ones((1, len(history)), np.int64)}
            history.append(int(decoders.logits_by_onnxruntime(source, [feeds])[0][0, -1].argmax()))
        assert "".join(chat.answer(question)) == tokenizer.decode(history[-4:])
    assert chat.seen == history[:-1]


def test_transcribe(tmp_path):
    """The model names the loudest band, once. It knows from its cache when it has."""
    example = runpy.run_path(str(EXAMPLES / "transcribe.py"))
    save_tokenizer(tmp_path, [*(f"band{at}" for at in range(8)), "<|endoftext|>", *example["PROMPT"]])
    encoder = "m (float[1, 8, 50] x) => (float[1, 8] y) { y = ReduceMean<keepdims=0>(x, last) }"
    saved(from_text(encoder, last=[2]), tmp_path / "encoder_model.onnx")
    first = """m (int64[1, n] input_ids, float[1, 8] heard) => (float[1, 8] "present.0.encoder.key", float[1, 8] v) {
        "present.0.encoder.key" = Neg(heard) "present.0.encoder.value" = Identity(heard) v = Neg(heard) }"""
    saved(first, tmp_path / "decoder_model.onnx")
    later = """m (int64[1, 1] input_ids,
        float[1, 8] "past_key_values.0.encoder.key", float[1, 8] "past_key_values.0.encoder.value",
        int64[p, 1] "past_key_values.0.decoder.key", int64[p, 1] "past_key_values.0.decoder.value")
        => (float[1, 1, 9] logits, int64[q, 1] "present.0.decoder.key", int64[q, 1] "present.0.decoder.value") {
        "present.0.decoder.key" = Concat<axis=0>("past_key_values.0.decoder.key", input_ids)
        "present.0.decoder.value" = Concat<axis=0>("past_key_values.0.decoder.value", input_ids)
        count = Size("present.0.decoder.key") is_done = Greater(count, four) end = Where(is_done, high, low)
        scores = Concat<axis=1>("past_key_values.0.encoder.value", end) logits = Unsqueeze(scores, zero) }"""
    arrays = {"four": 4, "high": np.float32([[99]]), "low": np.float32([[-99]]), "zero": [0]}
    saved(from_text(later, **arrays), tmp_path / "decoder_with_past_model.onnx")
    # With 8 bands, the centres are 5.03 mel apart: the first is at 335 Hz, and the third at 1,006 Hz.
    tones = np.sin(2 * np.pi * np.repeat([335, 1006], 11025) * np.arange(22050) / 22050)
    with wave.open(str(tmp_path / "a.wav"), "wb") as file:
        file.setparams((2, 2, 22050, 0, "NONE", ""))
        file.writeframes((9000 * tones).astype("<i2").repeat(2).tobytes())
    assert list(example["transcribe"](tmp_path, example["samples_of"](str(tmp_path / "a.wav")))) == ["band0", "band2"]


def test_embed(tmp_path):
    table = np.float32([[9, 9], [3, 0], [0, 4]])
    (tmp_path / "onnx").mkdir()
    saved(
        from_text("m (int64[b, n] input_ids) => (float[b, n, 2] y) { y = Gather(table, input_ids) }", table=table),
        tmp_path / "onnx/model.onnx",
    )
    save_tokenizer(tmp_path, ["[PAD]", "east", "north"])
    vectors = runpy.run_path(str(EXAMPLES / "embed.py"))["embed"](tmp_path, ["east north", "north"])
    np.testing.assert_allclose(vectors, [[0.6, 0.8], [0, 1]], atol=1e-6)
