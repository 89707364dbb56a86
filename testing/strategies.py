"""Hypothesis strategies for tensors, graphs and their inputs."""

import difflib
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from hypothesis import strategies as st
from xdsl.dialects.builtin import ModuleOp

from ..dialects import nn
from ..errors import InputError
from ..tensors import dtypes as element_types
from ..tensors.dtypes import DType
from . import decoding, structures  # noqa: F401 (they register their generators)
from .custom_ops import custom_generators
from .draft import VOLUME, Choose, Draft, Generator
from .generators import GENERATORS
from .layers import equal_layers
from .plans import Recipe
from .values import OPEN_SIZES, STYLES, Inputs, make_array, make_inputs

_RECIPE_KEY = "lowerdeck_recipe"
ALL_TYPES = tuple(element_types.BY_NAME.values())
# What real models are mostly made of, and where rewrites and kernels have most to get wrong.
COMMON = (
    *(nn.AddOp, nn.MulOp, nn.SubOp, nn.MaxOp, nn.TransposeOp, nn.ReshapeOp, nn.SliceOp, nn.ConcatOp, nn.PadOp),
    *(nn.BroadcastOp, nn.MatmulOp, nn.ConvOp, nn.PoolOp, nn.ReduceOp, nn.GatherOp, nn.CastOp),
)


def generators_of(ops: Iterable[Any] | None) -> list[Generator]:
    if ops is None:
        return [GENERATORS[kind.name] for kind in COMMON * 5] + list(GENERATORS.values())
    names = [ops] if isinstance(ops, str) else [getattr(op, "name", op) for op in ops]
    known = GENERATORS | {"loop.layers": equal_layers} | custom_generators()
    for name in names:
        if name not in known:
            close = difflib.get_close_matches(f"nn.{str(name).removeprefix('nn.')}", GENERATORS, 1)
            raise InputError(f"there is no strategy for {name!r}", f"did you mean '{close[0]}'?" if close else None)
    if not names:
        raise InputError("ops must name at least one op", "leave it out to get all of them")
    return [known[name] for name in names]


def _checked_types(given: Iterable[Any] | None) -> Sequence[DType]:
    def checked(item: Any) -> DType:
        try:
            dtype = element_types.BY_NAME[item] if item in element_types.BY_NAME else np.dtype(item)
        except TypeError:
            dtype = None
        if dtype not in element_types.NAMES or dtype is None:
            raise InputError(f"{item!r} is not an element type", f"choose from {', '.join(element_types.BY_NAME)}")
        return dtype

    return ALL_TYPES if given is None else [checked(item) for item in ([given] if isinstance(given, str) else given)]


def build_graph(
    choose: Choose,
    generators: Sequence[Generator],
    max_ops: int,
    dtypes: Sequence[DType] = ALL_TYPES,
    open_sizes: bool = True,
    room: int = VOLUME,
) -> ModuleOp:
    draft = Draft(choose, generators, dtypes, open_sizes, room)
    draft.step()
    for _ in range(max_ops - 1):
        if not choose(max_ops):  # asked before each op, so that shrinking can take out any one of them
            break
        draft.step()
    return draft.module()


def drafted(recipe: Recipe) -> st.SearchStrategy[ModuleOp]:
    @st.composite
    def modules(draw: st.DrawFn) -> ModuleOp:
        choose = lambda count: draw(st.integers(0, count - 1)) if count > 1 else 0
        module = build_graph(choose, recipe.generators, recipe.max_ops, recipe.dtypes, recipe.open_sizes)
        # Hypothesis prints a failing module with this. Its default, field by field, takes exponential time.
        vars(module)["_repr_pretty_"] = lambda printer, cycle: printer.text(str(module))
        return module

    vars(strategy := modules())[_RECIPE_KEY] = recipe
    return strategy


def recipe_of(strategy: st.SearchStrategy[ModuleOp]) -> Recipe | None:
    """None unless it is just as `drafted` made it."""
    return vars(strategy).get(_RECIPE_KEY)


def graphs(
    ops: Iterable[Any] | None = None, *, max_ops: int = 8, dtypes: Iterable[Any] | None = None, open_sizes: bool = True
) -> st.SearchStrategy[ModuleOp]:
    """Valid modules of the `nn` dialect, with empty, odd and open sizes, broadcasting and special constants.

    `ops` are names such as "nn.transpose", or op classes. Constants come with any of them, and an op that cannot
    stand alone brings what it needs. `dtypes` limits the element types, where the op leaves a choice.
    """
    generators, types = generators_of(ops), _checked_types(dtypes)
    if not isinstance(max_ops, int) or max_ops < 1:
        raise InputError(f"max_ops must be a positive whole number, not {max_ops!r}")
    return drafted(Recipe(generators, max_ops, types, open_sizes))


def tensors(dtype: Any = None, shape: Sequence[int] | None = None) -> st.SearchStrategy[np.ndarray]:
    """Arrays of any element type and shape, or of the given ones, with NaN, infinities and extreme integers."""
    types = st.sampled_from(_checked_types(None if dtype is None else [dtype]))
    shapes = st.lists(st.sampled_from(sorted(OPEN_SIZES)), max_size=4) if shape is None else st.just(shape)
    return st.builds(make_array, types, shapes, st.sampled_from(STYLES), st.integers(0, 1000))


def inputs(module: ModuleOp) -> st.SearchStrategy[Inputs]:
    """Inputs for the module, by name, as `Model.run` takes them."""
    open_sizes = st.lists(st.sampled_from(OPEN_SIZES), min_size=4, max_size=4)
    return st.builds(make_inputs, st.just(module), st.sampled_from(STYLES), st.integers(0, 1000), open_sizes)
