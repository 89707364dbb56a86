"""Takes modules part of the way down, or all of it for a chosen CPU."""

import lowerdeck
import numpy as np
from lowerdeck.dialects import make_context
from lowerdeck.machines.cpus import NAMED_CPUS, host_cpu
from lowerdeck.passes.pipeline import pipeline
from lowerdeck.passes.target import SetTarget
from lowerdeck.tensors import dtypes

AVX2 = SetTarget("cpu", "x86-64-v3", threads=1)
GPU = SetTarget("opencl", profile="nvidia")
CONTEXT = make_context()


def runs_here(cpu):
    host = host_cpu()
    return cpu.is_x86 == host.is_x86 and all(host.has(feature[1:]) for feature in cpu.features.split(","))


RUNNABLE_CPUS = ["host", *(name for name, cpu in NAMED_CPUS.items() if runs_here(cpu))]


def after(passes, module):
    module = module.clone()
    for step in passes:
        step.apply(CONTEXT, module)
    return module


def compiled_for(cpu, threads, module):
    return lowerdeck.compile(after(pipeline(SetTarget("cpu", cpu, threads)), module), threads=threads)


def random_array(dtype, *shape, seed=0):
    """Integers take their whole range."""
    random = np.random.default_rng([seed, *shape])
    if dtypes.is_float(np.dtype(dtype)):
        return random.standard_normal(shape).astype(dtype)
    return random.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)
