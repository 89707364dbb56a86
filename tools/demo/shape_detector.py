"""The demo: a small ONNX detector that finds shapes in a picture, and a picture for it to look at.

Its weights are templates of the shapes, so it needs no training and no download. It unbinds the colour channels, halves
the picture with an auto-padded pool, scores every template at every place, and keeps the best boxes with NMS.
"""

import struct
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from onnx import ModelProto, TensorProto, helper, numpy_helper

from ...system.files import replacing

# Whether a point is in the shape, which fills the square from -1 to 1.
SHAPES: dict[str, Callable[[np.ndarray, np.ndarray], np.ndarray]] = {
    "circle": lambda x, y: x * x + y * y <= 1,
    "square": lambda x, y: np.maximum(abs(x), abs(y)) <= 1,
    "triangle": lambda x, y: (y <= 1) & (2 * abs(x) <= y + 1),
    "cross": lambda x, y: (np.maximum(abs(x), abs(y)) <= 1) & (np.minimum(abs(x), abs(y)) <= 0.35),
}
BOX_COLOURS = {"circle": (255, 255, 255), "square": (255, 230, 0), "triangle": (0, 255, 255), "cross": (255, 120, 255)}
PAINTS = ((225, 70, 60), (60, 190, 90), (70, 120, 235), (235, 160, 50), (170, 80, 220))
SIZES = (28, 31, 34, 37)  # of the templates, in pixels
STRIDE, WINDOW = 2, 23  # pixels to a cell of the score map, and cells across a template
PLOT = 64  # pixels across the square that each drawn shape has to itself


@dataclass(frozen=True)
class Shape:
    kind: str
    x: float  # of its centre
    y: float
    size: float


@dataclass(frozen=True)
class Picture:
    image: np.ndarray  # the model's input: uint8 [height, width, 3]
    shapes: list[Shape]


def _coverage(shape: Shape, height: int, width: int, step: int = 1) -> np.ndarray:
    """How much of each cell of `step` by `step` pixels the shape covers."""
    samples = 4
    y, x = ((np.arange(count * samples) + 0.5) * step / samples for count in (height, width))
    inside = SHAPES[shape.kind]((x - shape.x) * 2 / shape.size, (y[:, None] - shape.y) * 2 / shape.size)
    return inside.reshape(height, samples, width, samples).mean((1, 3))


def _templates() -> np.ndarray:
    """Correlation filters that reward colour inside a shape and penalise it around. A perfect match scores 1."""
    middle = WINDOW * STRIDE / 2
    masks = [_coverage(Shape(kind, middle, middle, size), WINDOW, WINDOW, STRIDE) for kind in SHAPES for size in SIZES]
    return np.array([[(2 * mask - 1) / (mask * (2 * mask - 1)).sum()] for mask in masks], np.float32)


def build_model() -> ModelProto:
    """Takes `image` of any size. Gives `boxes` (centre x, centre y, width, height), `scores` and `classes`."""
    nodes, stored = [], []

    def node(op_type: str, *inputs: Any, name: str = "", **attributes: Any) -> str:
        """Adds an ONNX node. An input that is not a string becomes a constant, float32 for Python's floats."""
        name = name or f"{op_type.lower()}_{len(nodes)}"
        names = [item if isinstance(item, str) else f"{name}_{position}" for position, item in enumerate(inputs)]
        for key, array in ((key, np.asarray(item)) for key, item in zip(names, inputs) if not isinstance(item, str)):
            stored.append(numpy_helper.from_array(array.astype("f4" if array.dtype.kind == "f" else "i8"), key))
        nodes.append(helper.make_node(op_type, names, [name], name, **attributes))
        return name

    # The background is grey, so a pixel with any colour belongs to a shape.
    channels = node("SplitToSequence", node("Cast", "image", to=TensorProto.FLOAT), axis=2, keepdims=0, name="unbind")
    colours = [node("SequenceAt", channels, position) for position in range(3)]
    saturation = node("Sub", node("Max", *colours), node("Min", *colours))
    paint = node("Unsqueeze", node("HardSigmoid", saturation, alpha=1 / 60, beta=-0.75), [0, 1])
    half = {"kernel_shape": [STRIDE] * 2, "strides": [STRIDE] * 2}
    cells = node("AveragePool", paint, **half, auto_pad="SAME_UPPER", name="halve")

    matches = node("Conv", cells, _templates(), auto_pad="SAME_UPPER", name="match")
    best, template = node("ReduceMax", matches, [1]), node("Reshape", node("ArgMax", matches, axis=1), [-1])
    nearby = node("MaxPool", best, kernel_shape=[3, 3], auto_pad="SAME_UPPER", name="peaks")
    scores = node("Reshape", node("Where", node("Equal", best, nearby), best, 0.0), [-1])

    places = node("Range", 0, node("Size", scores), 1)
    width = node("Gather", node("Shape", best), 3)
    columns = [node("Cast", node(op_type, places, width), to=TensorProto.FLOAT) for op_type in ("Mod", "Div")]
    columns = [node("Mul", node("Add", column, 0.5), float(STRIDE)) for column in columns]
    columns += [node("Gather", np.tile(np.array(SIZES, float), len(SHAPES)), template)] * 2
    boxes = node("Concat", *(node("Unsqueeze", column, [1]) for column in columns), axis=1)

    candidates = node("Unsqueeze", boxes, [0]), node("Unsqueeze", scores, [0, 1])
    rows = node("NonMaxSuppression", *candidates, [100], [0.1], [0.7], center_point_box=1, name="suppress")
    kept = node("Gather", rows, 2, axis=1)
    node("Gather", boxes, kept, name="boxes")
    node("Gather", scores, kept, name="scores")
    node("Div", node("Gather", template, kept), len(SIZES), name="classes")

    declare = helper.make_tensor_value_info
    outputs = [
        declare("boxes", TensorProto.FLOAT, ["found", 4]),
        declare("scores", TensorProto.FLOAT, ["found"]),
        declare("classes", TensorProto.INT64, ["found"]),
    ]
    graph = helper.make_graph(
        nodes, "shapes", [declare("image", TensorProto.UINT8, ["height", "width", 3])], outputs, stored
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=8)


def draw_picture(seed: int = 0, height: int = 192, width: int = 256) -> Picture:
    """Shapes of random colours, sizes and places on a noisy background. Some plots stay bare."""
    random = np.random.default_rng(seed)
    image = np.linspace(30, 90, width)[:, None] + np.zeros((height, width, 3))
    plots = random.permutation(list(np.ndindex(height // PLOT, width // PLOT)))
    shapes = []
    for number, (row, column) in enumerate(plots[: -(-2 * len(plots) // 3)].tolist()):
        x, y = (PLOT / 2 + random.uniform(-8, 8, 2)).tolist()
        kind, size = list(SHAPES)[number % len(SHAPES)], random.uniform(SIZES[0], SIZES[-1])
        plot = image[row * PLOT : (row + 1) * PLOT, column * PLOT : (column + 1) * PLOT]
        plot += _coverage(Shape(kind, x, y, size), PLOT, PLOT)[..., None] * (random.choice(PAINTS) - plot)
        shapes.append(Shape(kind, column * PLOT + x, row * PLOT + y, size))
    return Picture((image + random.normal(0, 6, image.shape)).clip(0, 255).astype(np.uint8), shapes)


def detections(outputs: Sequence[np.ndarray]) -> list[tuple[Shape, float]]:
    """The model's outputs as shapes, each with its score."""
    rows = zip(*(output.tolist() for output in outputs))
    return [(Shape(list(SHAPES)[label], x, y, size), score) for (x, y, size, _), score, label in rows]


def is_drawn(found: Shape, picture: Picture) -> bool:
    """Whether the picture has this shape, to within a few pixels."""
    return any(
        drawn.kind == found.kind
        and max(abs(drawn.x - found.x), abs(drawn.y - found.y), abs(drawn.size - found.size)) < 4
        for drawn in picture.shapes
    )


def describe(picture: Picture, outputs: Sequence[np.ndarray]) -> str:
    """A line for each detection, and one that compares them with what was drawn."""
    found = detections(outputs)
    right = [is_drawn(shape, picture) for shape, _ in found]
    lines = [
        f"{shape.kind:<9} at ({shape.x:3.0f}, {shape.y:3.0f}), {shape.size:.0f} px, score {score:.2f}"
        + ("" if drawn else "  (not drawn)")
        for (shape, score), drawn in zip(found, right)
    ]
    summary = (
        f"found {sum(right)} of the {len(picture.shapes)} shapes drawn, and {right.count(False)} that are not there"
    )
    return "\n".join([*lines, summary])


def save_picture(path: str | Path, picture: Picture, outputs: Sequence[np.ndarray]) -> None:
    """A PNG at twice the size, with a box around each detection in the colour of its class."""
    zoom = 2
    image = picture.image.repeat(zoom, 0).repeat(zoom, 1)
    y, x = np.ogrid[: image.shape[0], : image.shape[1]]
    for shape, _ in detections(outputs):
        distance = np.maximum(abs(x + 0.5 - shape.x * zoom), abs(y + 0.5 - shape.y * zoom)) - shape.size * zoom / 2
        image[(distance > 2) & (distance <= 4)] = BOX_COLOURS[shape.kind]
    with replacing(Path(path)) as file:
        file.write(_png(image))


def _png(image: np.ndarray) -> bytes:
    height, width, _ = image.shape
    chunks = [
        b"IHDR" + struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0),  # 8-bit RGB
        b"IDAT" + zlib.compress(b"".join(b"\0" + row.tobytes() for row in image)),
        b"IEND",
    ]
    framed = (struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks)
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)
