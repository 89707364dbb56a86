"""A picture as an input: resized, scaled and laid out to fit."""

import io
import warnings
from argparse import Namespace
from typing import Any

import numpy as np

from ...errors import InputError
from ...runtime.binding import show_shape
from ...runtime.signature import Slot
from ...tensors import dtypes
from ..console.display import report
from .files import DataFile
from .fitting import quantized

_MODES = {1: "L", 3: "RGB", 4: "RGBA"}
_LAYOUTS = {4: ("nchw", "nhwc"), 3: ("chw", "hwc", "nhw"), 2: ("hw",)}


def picture_input(slot: Slot, file: DataFile, flags: Namespace) -> np.ndarray:
    layout = _layout(slot, flags.layout)
    fixed: dict[str, Any] = {axis: size for axis, size in zip(layout, slot.shape or ()) if isinstance(size, int)}
    channels = fixed.get("c", 3 if "c" in layout else 1)
    image = _opened(file, _MODES[channels])
    image = _resized(image, (fixed.get("w", image.width), fixed.get("h", image.height)), flags.fit)
    pixels = np.asarray(image).reshape(image.height, image.width, channels)
    if flags.bgr and channels > 1:
        pixels = pixels[..., [2, 1, 0, 3][:channels]]
    values = _scaled(slot, pixels, flags)[None]
    kept = [axis for axis in "nhwc" if axis in layout]
    values = values.reshape([size for axis, size in zip("nhwc", values.shape) if axis in layout])
    return np.ascontiguousarray(values.transpose([kept.index(axis) for axis in layout]))


def _layout(slot: Slot, chosen: str | None) -> str:
    shape = (None,) * 4 if slot.shape is None else slot.shape
    what = f"the input '{slot.name}' has the shape {show_shape(slot.shape)}"

    def evidence(layout: str) -> int:
        """Scores how well the input's shape fits a layout, by its channel axis. Negative if it cannot fit."""
        sizes = {axis: size if isinstance(size, int) else None for axis, size in zip(layout, shape)}
        if sizes.get("n") not in (1, None) or sizes.get("c") not in (*_MODES, None) or 0 in sizes.values():
            return -1
        if len(layout) == 2 and not all((size or 0) > 4 for size in sizes.values()):  # more likely a batch of vectors
            return -1
        return 2 if sizes.get("c") else 1 if "c" not in layout else 0

    layouts = [layout for layout in _LAYOUTS.get(len(shape), ()) if evidence(layout) >= 0]
    if chosen:
        layouts = [layout for layout in layouts if "c" not in layout or chosen.endswith(layout)]
    if slot.form != "tensor" or not layouts:
        raise InputError(f"{what}, which one picture does not fit" + (f" as {chosen}" if chosen else ""))
    best = [layout for layout in layouts if evidence(layout) == max(map(evidence, layouts))]
    if len(best) > 1:
        raise InputError(f"{what}, so its channels could be first or last", "say --layout nchw or --layout nhwc")
    return best[0]


def _opened(file: DataFile, mode: str) -> Any:
    try:
        from PIL import Image, ImageOps
    except ImportError:
        raise InputError(f"{file.path} is a picture, and reading it needs Pillow", "pip install pillow") from None
    try:
        with warnings.catch_warnings(action="ignore"):
            image = ImageOps.exif_transpose(Image.open(io.BytesIO(file.picture or b"")))
            if image.mode == "F":
                raise ValueError("its pixels are floats, with no fixed white; save them with numpy.save")
            if image.mode.startswith("I"):  # 16 bits, which `convert` would clip
                image = Image.fromarray(np.rint(np.asarray(image) / 257).clip(0, 255).astype(np.uint8))
            if image.has_transparency_data and mode != "RGBA":
                image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
            return image.convert(mode)
    except Exception as error:  # each of Pillow's decoders has its own
        cause = "it is damaged" if isinstance(error, Image.UnidentifiedImageError) else error
        raise InputError(f"cannot read the picture {file.path}: {cause}") from None


def _resized(image: Any, size: tuple[int, int], fit: str) -> Any:
    from PIL import Image, ImageOps

    resize = {"stretch": Image.Image.resize, "crop": ImageOps.fit, "pad": ImageOps.pad}[fit]
    return resize(image, size, Image.Resampling.BILINEAR)


def _scaled(slot: Slot, pixels: np.ndarray, flags: Namespace) -> np.ndarray:
    dtype = dtypes.F32 if slot.dtype is None else slot.dtype
    if flags.range is None and flags.mean is None and flags.std is None:
        if dtypes.is_float(dtype):
            report(
                "note", f"the pixels for '{slot.name}' go from 0 to 1; see --range, --mean and --std if it wants others"
            )
        elif dtype.itemsize == 1 and dtype.kind in "iu":
            return (pixels.astype(np.int16) + np.iinfo(dtype).min).astype(dtype)  # the whole range of the type
        elif dtype.kind in "iu" and not slot.quantization:
            return pixels.astype(dtype)
        else:
            raise InputError(f"the input '{slot.name}' is {dtype}, so the pixels' scale is not clear", "give --range")
    for name in ("mean", "std"):
        if len(getattr(flags, name) or [0]) not in (1, pixels.shape[-1]):
            raise InputError(f"--{name} needs one number, or one for each of the {pixels.shape[-1]} channels")
    if 0 in (flags.std or ()):
        raise InputError("--std cannot be 0")
    if flags.range is None and max(*(flags.mean or [0]), *(flags.std or [0]), 0) > 1:
        raise InputError("--mean or --std is above 1, but pixels go from 0 to 1", "add --range 0 255")
    low, high = flags.range or (0, 1)
    real = (low + pixels * ((high - low) / 255) - np.array(flags.mean or 0)) / np.array(flags.std or 1)
    if slot.quantization:
        return quantized(slot, real)
    return (real if dtypes.is_float(dtype) else np.clip(np.rint(real), *dtypes.extremes(dtype))).astype(dtype)
