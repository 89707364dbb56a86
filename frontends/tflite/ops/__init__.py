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
    random_bits,
    recurrent,
    reductions,
    resizing,
    shapes,
    slicing,
    softmax,
    spectra,
    stablehlo_indexing,
    stablehlo_reducers,
)
