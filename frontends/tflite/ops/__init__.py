"""The converters, by family. Importing a module registers its own."""

# They load in this order, as far as a model needs, so the most common come first.
FAMILIES = (
    *("layers", "shapes", "quantization", "softmax", "activations", "arithmetic", "reductions", "slicing", "resizing"),
    *("detection", "indexing", "control", "recurrent", "lstm", "spectra", "random_bits"),
    *("stablehlo_reducers", "stablehlo_indexing"),
)
