"""The converters, by family. Importing a module registers its own."""

from . import (
    activations,
    arithmetic,
    control,
    detection,
    indexing,
    layers,
    lstm,
    quantization,
    recurrent,
    reductions,
    resizing,
    shapes,
    slicing,
    softmax,
    spectra,
)
