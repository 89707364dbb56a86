"""Exports small models of many kinds from PyTorch, with both of its exporters and with open sizes.

    python benchmarks/export_zoo.py DIR [NAME…]     # needs torch, torchvision, transformers and onnxscript
    python benchmarks/check_zoo.py DIR              # compares each with ONNX Runtime

The architectures are the libraries' own, made small, with seeded random weights: nothing is downloaded. Beside each
NAME.EXPORTER.onnx go two sets of inputs of different sizes, NAME.0.npz and NAME.1.npz.
"""

# pyright: reportMissingImports=false

import argparse
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torchvision
import transformers
from torch import nn

Tensor = torch.Tensor


@dataclass
class Entry:
    model: nn.Module
    forward: Callable[..., Any]  # takes the model, then the inputs
    inputs: Callable[[int], dict[str, Tensor]]  # for the first or the second size
    open_axes: dict[str, dict[int, str]]


class Wrapped(nn.Module):
    def __init__(self, entry: Entry) -> None:
        super().__init__()
        self.model, self.call = entry.model, entry.forward

    def forward(self, *inputs: Tensor) -> Any:
        return self.call(self.model, *inputs)


def tokens(*shape: int) -> Tensor:
    return torch.randint(3, 100, shape)


def images(size: int) -> dict[str, Tensor]:
    return {"image": torch.rand(2 + size, 3, 64 + 32 * size, 96 + 32 * size)}


IMAGE_AXES = {"image": {0: "batch", 2: "height", 3: "width"}}


def small_backbone(channels: int) -> nn.Module:
    block = torchvision.ops.Conv2dNormActivation
    backbone = nn.Sequential(block(3, 8, stride=2), block(8, 16, stride=2), block(16, channels, stride=2))
    backbone.out_channels = channels
    return backbone


def detector_with_nms() -> Entry:
    def detect(model: nn.Module, image: Tensor) -> tuple[Tensor, ...]:
        rows = model(image)[0].flatten(1).T
        centres, extents, (scores, classes) = rows[:, :2] * 500, rows[:, 2:4].exp() * 20, rows[:, 4:].max(1)
        boxes, likely = torch.cat([centres - extents, centres + extents], 1), scores > scores.mean()
        boxes, scores, classes = boxes[likely], scores[likely], classes[likely]
        kept = torchvision.ops.nms(boxes + 1000 * classes[:, None], scores, 0.4)
        return boxes[kept], scores[kept], classes[kept]

    model = nn.Sequential(small_backbone(16), nn.Conv2d(16, 9, 1))
    return Entry(model, detect, lambda size: {"image": images(size)["image"][:1]}, {"image": {2: "height", 3: "width"}})


def mask_rcnn() -> Entry:
    detection, pool = torchvision.models.detection, torchvision.ops.MultiScaleRoIAlign
    model = detection.MaskRCNN(
        small_backbone(16),
        min_size=96,
        max_size=160,
        rpn_anchor_generator=detection.rpn.AnchorGenerator(((16, 32),), ((0.5, 1.0),)),
        rpn_post_nms_top_n_test=20,
        box_roi_pool=pool(["0"], 3, 2),
        box_head=detection.faster_rcnn.TwoMLPHead(16 * 9, 32),
        box_predictor=detection.faster_rcnn.FastRCNNPredictor(32, 3),
        box_detections_per_img=6,
        mask_roi_pool=pool(["0"], 4, 2),
        mask_head=detection.mask_rcnn.MaskRCNNHeads(16, (8,), 1),
        mask_predictor=detection.mask_rcnn.MaskRCNNPredictor(8, 8, 3),
    )
    forward = lambda model, image: tuple(model([image])[0].values())
    return Entry(model, forward, lambda size: {"image": images(size)["image"][0]}, {"image": {1: "height", 2: "width"}})


def lraspp_segmenter() -> Entry:
    model = torchvision.models.segmentation.lraspp_mobilenet_v3_large(weights_backbone=None, num_classes=5)
    return Entry(model, lambda model, image: model(image)["out"], images, IMAGE_AXES)


def segformer() -> Entry:
    sizes = {"depths": [1, 1], "sr_ratios": [4, 2], "hidden_sizes": [8, 16], "patch_sizes": [7, 3], "strides": [4, 2]}
    config = transformers.SegformerConfig(
        num_encoder_blocks=2, num_attention_heads=[1, 2], mlp_ratios=[2, 2], decoder_hidden_size=16, **sizes
    )
    return Entry(transformers.SegformerForSemanticSegmentation(config), lambda m, x: m(x).logits, images, IMAGE_AXES)


def audio(size: int) -> dict[str, Tensor]:
    return {"audio": torch.randn(2 + size, 4000 + 1234 * size)}


AUDIO_AXES = {"audio": {0: "batch", 1: "samples"}}
LAYERS = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4, "intermediate_size": 64}


def wav2vec2() -> Entry:
    config = transformers.Wav2Vec2Config(conv_dim=[16] * 7, num_conv_pos_embeddings=16, **LAYERS)
    return Entry(transformers.Wav2Vec2ForCTC(config), lambda model, x: model(x).logits, audio, AUDIO_AXES)


def speech_recogniser() -> Entry:
    """A spectrogram, then recurrent layers in both directions."""

    def recognise(layers: nn.ModuleList, samples: Tensor) -> Tensor:
        spectrum = torch.stft(samples, 200, 80, window=torch.hann_window(200), return_complex=False)
        features = layers[0](spectrum.square().sum(-1).log1p()).relu().transpose(1, 2)
        return layers[3](layers[2](layers[1](features)[0])[0]).log_softmax(-1)

    lstm, gru = nn.LSTM(16, 12, 2, batch_first=True, bidirectional=True), nn.GRU(24, 16, batch_first=True)
    return Entry(nn.ModuleList([nn.Conv1d(101, 16, 5, 2), lstm, gru, nn.Linear(16, 29)]), recognise, audio, AUDIO_AXES)


def whisper() -> Entry:
    heads = {"encoder_attention_heads": 2, "decoder_attention_heads": 2, "encoder_layers": 1, "decoder_layers": 1}
    special = dict.fromkeys(["pad_token_id", "bos_token_id", "eos_token_id", "decoder_start_token_id"], 1)
    config = transformers.WhisperConfig(vocab_size=100, d_model=32, max_source_positions=50, **heads, **special)
    return Entry(
        transformers.WhisperForConditionalGeneration(config),
        lambda model, mel, ids: model(mel, None, ids, torch.ones_like(ids), use_cache=False).logits,
        lambda size: {"mel": torch.randn(2 + size, 80, 100), "ids": tokens(2 + size, 5 + 4 * size)},
        {"mel": {0: "batch"}, "ids": {0: "batch", 1: "length"}},
    )


def padding_mask(batch: int, length: int) -> Tensor:
    return (torch.arange(length) < length - torch.arange(batch)[:, None]).long()


def t5() -> Entry:
    def inputs(size: int) -> dict[str, Tensor]:
        batch, length = 2 + size, 7 + 30 * size
        return {"source": tokens(batch, length), "mask": padding_mask(batch, length), "target": tokens(batch, 5 + size)}

    config = transformers.T5Config(
        attn_implementation="eager", vocab_size=100, d_model=32, d_kv=8, d_ff=64, num_layers=2, num_heads=4
    )
    return Entry(
        transformers.T5ForConditionalGeneration(config),
        lambda model, source, mask, target: model(source, mask, decoder_input_ids=target, use_cache=False).logits,
        inputs,
        {"source": {0: "batch", 1: "n"}, "mask": {0: "batch", 1: "n"}, "target": {0: "batch", 1: "m"}},
    )


def llama_with_cache() -> Entry:
    def decode(model: nn.Module, ids: Tensor, mask: Tensor, keys: Tensor, values: Tensor) -> tuple[Tensor, ...]:
        cache = transformers.DynamicCache()
        for layer in range(2):
            cache.update(keys[layer], values[layer], layer)
        logits = model(ids, mask, past_key_values=cache, use_cache=True).logits
        return logits, *(torch.stack([getattr(layer, part) for layer in cache.layers]) for part in ("keys", "values"))

    def inputs(size: int) -> dict[str, Tensor]:
        batch, new, past = (2, 3, 5) if size == 0 else (3, 1, 11)
        caches = {name: torch.randn(2, batch, 2, past, 8) for name in ("keys", "values")}
        return {"ids": tokens(batch, new), "mask": padding_mask(batch, past + new).flip(1), **caches}

    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=100, num_key_value_heads=2, **LAYERS))
    axes = {"ids": {0: "batch", 1: "new"}, "mask": {0: "batch", 1: "total"}}
    return Entry(model, decode, inputs, axes | {name: {1: "batch", 3: "past"} for name in ("keys", "values")})


def flow_warper() -> Entry:
    """Transposed convolution, group normalisation, grid sampling and pixel shuffling."""

    def warp(layers: nn.Module, image: Tensor) -> Tensor:
        warped = nn.functional.grid_sample(image, layers(image).permute(0, 2, 3, 1), align_corners=False)
        return nn.functional.interpolate(warped, scale_factor=1.5, mode="bicubic")

    down = [nn.ReflectionPad2d(1), nn.Conv2d(3, 8, 3, 2), nn.GroupNorm(2, 8), nn.SiLU(), nn.AvgPool2d(2)]
    up = [nn.ConvTranspose2d(8, 8, 3, 2, 1, 1), nn.InstanceNorm2d(8), nn.PReLU(8), nn.PixelShuffle(2), nn.Tanh()]
    return Entry(nn.Sequential(*down, *up), warp, images, IMAGE_AXES)


ZOO = [
    *(detector_with_nms, mask_rcnn, lraspp_segmenter, segformer, wav2vec2),
    *(speech_recogniser, whisper, t5, llama_with_cache, flow_warper),
]


def export(entry: Entry, path: Path, dynamo: bool) -> None:
    example = entry.inputs(0)
    shapes = tuple(dict.fromkeys(entry.open_axes[name], torch.export.Dim.DYNAMIC) for name in example)
    options = {"dynamic_shapes": (shapes,)} if dynamo else {"dynamic_axes": entry.open_axes, "opset_version": 17}
    model = Wrapped(entry).eval().requires_grad_(False)
    torch.onnx.export(
        model, (*example.values(),), path, input_names=[*example], dynamo=dynamo, verbose=False, **options
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(make.__name__ for make in ZOO))
    args = parser.parse_args()
    args.folder.mkdir(parents=True, exist_ok=True)
    torch._C._jit_set_onnx_log_output_stream("stderr")
    warnings.simplefilter("ignore")
    for make in (make for make in ZOO if not args.names or make.__name__ in args.names):
        torch.manual_seed(0)
        entry, name = make(), make.__name__
        for layer in entry.model.modules():  # the libraries' own start lets a deep network's signal die out
            if isinstance(layer, nn.Conv2d):
                nn.init.kaiming_normal_(layer.weight)
        for size in range(2):
            np.savez(args.folder / f"{name}.{size}.npz", **{key: x.numpy() for key, x in entry.inputs(size).items()})
        for exporter in ("torchscript", "dynamo"):
            try:
                export(entry, args.folder / f"{name}.{exporter}.onnx", exporter == "dynamo")
                print(f"{name}.{exporter}: exported", flush=True)
            except Exception as error:
                print(f"{name}.{exporter}: PyTorch cannot export it: {str(error.__cause__ or error)[:200]}", flush=True)


if __name__ == "__main__":
    main()
