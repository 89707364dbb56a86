"""Exports architectures of many kinds at their published sizes, for `run.py` to time.

    python benchmarks/export_architectures.py DIR [NAME…]   # needs torch, torchvision, transformers and onnxscript
    python benchmarks/run.py DIR

The weights are seeded and random, which costs the same time as trained ones, so nothing is downloaded.
"""

import argparse
import warnings
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path
from typing import Any

import torch
import torchvision
import transformers as hf
from onnxruntime import quantization
from torch import nn

IMAGE = (1, 3, 224, 224)


class FirstOutput(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, x: torch.Tensor) -> Any:
        y = self.model(x)
        return next(iter(y.values())) if isinstance(y, dict) else y[0] if isinstance(y, tuple) else y


class Crnn(nn.Module):
    """Shi, Bai and Yao's reader of lines of text."""

    def __init__(self) -> None:
        super().__init__()
        block, halve, flatten = torchvision.ops.Conv2dNormActivation, nn.MaxPool2d(2), nn.MaxPool2d((2, 1))
        self.features = nn.Sequential(
            *(block(1, 64), halve, block(64, 128), halve, block(128, 256), block(256, 256), flatten),
            *(block(256, 512), block(512, 512), flatten, block(512, 512, 2, padding=0)),
        )
        self.lstm, self.letters = nn.LSTM(512, 256, 2, bidirectional=True), nn.Linear(512, 37)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.letters(self.lstm(self.features(x).squeeze(2).permute(2, 0, 1))[0]).log_softmax(-1)


def simple_pose() -> nn.Module:
    """Xiao, Wu and Wei's baseline: a ResNet, and three transposed convolutions."""
    up = lambda inputs: (nn.ConvTranspose2d(inputs, 256, 4, 2, 1), nn.BatchNorm2d(256), nn.ReLU())
    backbone = list(torchvision.models.resnet18().children())[:-2]
    return nn.Sequential(*backbone, *up(512), *up(256), *up(256), nn.Conv2d(256, 17, 1))


class Residual(nn.Sequential):
    def forward(self, input: torch.Tensor) -> torch.Tensor:
        return input + super().forward(input)


def latent_decoder() -> nn.Module:
    """A narrow decoder of the kind that latent diffusion ends with."""

    def layer(inputs: int, outputs: int) -> nn.Module:
        norm = nn.GroupNorm(32, inputs)
        nn.init.uniform_(norm.weight, 0.5, 1.5)  # ones would be folded away, as trained scales are not
        return nn.Sequential(norm, nn.SiLU(), nn.Conv2d(inputs, outputs, 3, padding=1))

    block = lambda width: Residual(layer(width, width), layer(width, width))
    up = lambda width: (nn.Upsample(scale_factor=2), nn.Conv2d(2 * width, width, 3, padding=1), block(width))
    return nn.Sequential(nn.Conv2d(4, 256, 3, padding=1), block(256), *up(128), *up(64), layer(64, 3))


def dncnn() -> nn.Module:
    """A denoiser with five of its seventeen layers. At 720p, none of its tensors fits a cache."""
    widths = [1, 64, 64, 64, 64, 1]
    layers = [layer for a, b in pairwise(widths) for layer in (nn.Conv2d(a, b, 3, padding=1), nn.ReLU())]
    return nn.Sequential(*layers[:-1])


def classifier(name: str) -> tuple[Callable[[], nn.Module], tuple[int, ...]]:
    return lambda: torchvision.models.get_model(name), IMAGE


def segmenter(name: str) -> tuple[Callable[[], nn.Module], tuple[int, ...]]:
    return lambda: torchvision.models.get_model(name, weights_backbone=None), (1, 3, 384, 384)


CLASSIFIERS = "convnext_tiny swin_t efficientnet_b0 mobilenet_v3_large regnet_y_800mf shufflenet_v2_x1_0 densenet121"
MODELS = {name: classifier(name) for name in CLASSIFIERS.split()} | {
    "lraspp": segmenter("lraspp_mobilenet_v3_large"),
    "deeplabv3_mobilenet": segmenter("deeplabv3_mobilenet_v3_large"),
    "segformer_b0": (lambda: hf.SegformerForSemanticSegmentation(hf.SegformerConfig()), (1, 3, 384, 384)),
    "simple_pose": (simple_pose, (1, 3, 256, 192)),
    "depth_anything": (lambda: hf.DepthAnythingForDepthEstimation(hf.DepthAnythingConfig()), (1, 3, 266, 266)),
    "mobilevit": (lambda: hf.MobileViTForImageClassification(hf.MobileViTConfig()), (1, 3, 256, 256)),
    "crnn": (Crnn, (1, 1, 32, 256)),
    "wav2vec2": (lambda: hf.Wav2Vec2ForCTC(hf.Wav2Vec2Config()), (1, 32000)),
    "hifigan": (lambda: hf.SpeechT5HifiGan(hf.SpeechT5HifiGanConfig(initializer_range=0.03)), (1, 40, 80)),
    "r2plus1d_18": (torchvision.models.video.r2plus1d_18, (1, 3, 8, 64, 64)),
    "inception_v3": (lambda: torchvision.models.inception_v3(aux_logits=False, init_weights=False), (1, 3, 299, 299)),
    "latent_decoder": (latent_decoder, (1, 4, 32, 32)),
    "dncnn": (dncnn, (1, 1, 720, 1280)),
    "gru": (lambda: nn.GRU(80, 256, 2), (200, 1, 80)),
}
QUANTIZED = ("regnet_y_800mf", "mobilenet_v3_large")


class Calibration(quantization.CalibrationDataReader):
    def __init__(self, example: torch.Tensor) -> None:
        self.feeds = iter([{"x": example.numpy()}])

    def get_next(self) -> Any:
        return next(self.feeds, None)


def export(name: str, folder: Path) -> None:
    torch.manual_seed(0)
    (make, shape), path = MODELS[name], folder / f"{name}.onnx"
    model, example = FirstOutput(make()).requires_grad_(False), torch.rand(shape) * 2 - 1
    for layer in model.modules():  # without real statistics, a deep network's signal dies out or explodes
        if isinstance(layer, nn.BatchNorm2d):
            layer.momentum = None
    model(torch.rand(2, *shape[1:]) * 2 - 1)
    torch.onnx.export(model.eval(), (example,), path, input_names=["x"], dynamo=False, opset_version=20)
    if name in QUANTIZED:
        options = {"per_channel": True, "activation_type": quantization.QuantType.QUInt8}
        quantization.quantize_static(path, folder / f"{name}_qdq.onnx", Calibration(example), **options)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(MODELS))
    args = parser.parse_args()
    args.folder.mkdir(parents=True, exist_ok=True)
    warnings.simplefilter("ignore")
    for name in args.names or MODELS:
        export(name, args.folder)
        print(name, flush=True)


if __name__ == "__main__":
    main()
