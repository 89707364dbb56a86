"""The targets that end-to-end tests run on."""

COMPILED = ("cpu", "opencl")
TARGETS = ("interp", *COMPILED)


def affordable(target, count):
    """How many models of a sample to compile. An OpenCL driver takes about a second for each."""
    return -(-count // 5) if target == "opencl" else count
