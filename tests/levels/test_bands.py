"""Chains of layers that are forced to run band by band give the results that they give whole."""

import lowerdeck
import numpy as np
import pytest
from chains import chain, forced_bands
from lowerdeck.backends.interpreter import interpret
from lowerdeck.dialects import loop, nn, program
from lowerdeck.passes.pipeline import pipeline
from lowerdeck.passes.running import first_defect
from lowerdeck.passes.schedule.bands import FuseBands
from lowerdeck.passes.target import SetTarget
from lowerdeck.support import sizes
from lowerdeck.support.dtypes import F32
from lowering import after, random_array


@pytest.mark.parametrize("first_seed", range(0, 28, 4))
def test_results_are_kept(first_seed):
    banded = 0
    for seed in range(first_seed, first_seed + 4):
        module, threads = chain(seed), 2 + seed % 2
        passes = pipeline(SetTarget(threads=threads))
        cut = passes.index(FuseBands()) + 1
        with forced_bands(1 + seed % 3):
            nested = after(passes[:cut], module)
        scheduled = after(passes[cut:], nested)
        assert first_defect(nested) is None and first_defect(scheduled) is None
        banded += any(isinstance(op.parent_op(), loop.MapOp) for op in nested.walk() if isinstance(op, loop.MapOp))
        x = random_array(F32, *sizes.substitute(nn.shape_of(program.main_function(module).args[0]), {"n": 3}))
        native = lowerdeck.compile(scheduled, threads=threads).run({"x0": x})
        for want, *others in zip(*(interpret(ir, [x]) for ir in (module, nested, scheduled)), native, strict=True):
            for got in others:
                np.testing.assert_allclose(
                    got, want, rtol=0, atol=1e-4 * np.abs(want).max(initial=1), err_msg=f"{seed}"
                )
    assert banded
