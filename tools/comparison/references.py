"""Judges a compiled model's outputs by those of the interpreter, ONNX Runtime or LiteRT."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from ...driver import Compilation
from ...errors import InputError, LowerdeckError
from ...frontends.importing import outline_of
from .differences import Difference, compare
from .peers import peer_runner

# In a quantised model, one different rounding spreads, so correct results differ. Running a reference in two ways
# measures that spread. If the two differ by more than this fraction, one of them is simply wrong.
LARGEST_SPREAD = 0.05


def judge(
    compilation: Compilation,
    against: str,
    inputs: Mapping[str, Any],
    got: Sequence[Any],
    tolerance: float | None = None,
) -> list[Difference]:
    want = _outputs(compilation, against, inputs, plain=True)
    if len(got) != len(want):
        raise LowerdeckError(f"the compiled model has {len(got)} outputs, but {against} gives {len(want)}")
    found = [compare(a, b, tolerance) for a, b in zip(got, want)]
    if tolerance is None and not all(item.ok for item in found) and _quantizes(compilation):
        with suppress(LowerdeckError):
            other = _outputs(compilation, against, inputs, plain=False)
            if against != "interp":  # whose second way shares the passes under test, so that a match proves nothing
                again = list(map(compare, got, other))
                if all(item.ok for item in again):
                    return [replace(x, description=f"{x.description}, with {against} optimised") for x in again]
            return [_excused(item, spread, against) for item, spread in zip(found, map(compare, other, want))]
    return found


def _outputs(compilation: Compilation, against: str, inputs: Mapping[str, Any], plain: bool) -> list[Any]:
    """The reference's results. The interpreter's second way is to run the model after `legalize`, in integers."""
    if against != "interp":
        return peer_runner(compilation.source, compilation.options, inputs, plain=plain)()
    if not compilation.wanted.compiles() and not compilation.users_passes:
        raise InputError("this would compare the interpreter with itself", "choose another --target or --against")
    return (
        replace(
            compilation,
            target="interp",
            cpu="host",
            device="",
            device_profile="",
            steps=(),
            extra={} if plain else {"legalize": ()},
        )
        .model()
        .run(inputs)
    )


def _quantizes(compilation: Compilation) -> bool:
    nodes = () if compilation.source.is_ir else outline_of(compilation.source).nodes
    return any("quantize" in node.operator.lower() for node in nodes)


def _excused(found: Difference, spread: Difference, against: str) -> Difference:
    if found.ok or found.relative_error is None or spread.relative_error is None:
        return found
    if not found.relative_error / 2 <= spread.relative_error <= LARGEST_SPREAD:
        return found
    brief = found.description.partition(";")[0]
    return replace(found, ok=True, description=f"{brief}; {against}'s own two ways differ by {spread.error:.3g}")
