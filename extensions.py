"""Users' own code: the files that `--load` names, and the packages that register an entry point."""

import os
import sys
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from inspect import isabstract
from pathlib import Path
from types import ModuleType
from typing import Any

from xdsl.context import Context
from xdsl.dialects import get_all_dialects
from xdsl.passes import ModulePass
from xdsl.pattern_rewriter import RewritePattern

from .dialects import make_context
from .dialects.custom import CUSTOM_OPS
from .errors import InputError, LowerdeckError
from .frontends.ir_text import read_module
from .passes.registry import Registry, Rewrite
from .passes.rewriting import pattern_name
from .passes.running import verify
from .system.files import read_file

ENTRY_POINT_GROUP = "lowerdeck.plugins"

Rewrites = dict[str, type[Rewrite]]
_LOADED: Rewrites = {}


def full_context() -> Context:
    """Our dialects, users' ops, and xDSL's dialects for when IR names one."""
    context = make_context()
    known = set(context.registered_dialect_names)
    for name, load in get_all_dialects().items():
        if name not in known:
            context.register_dialect(name, load)
    for op in CUSTOM_OPS.values():
        context.load_op(op)
    return context


@cache
def installed_rewrites() -> Rewrites:
    """Imports each plug-in, which also registers its converters and ops."""
    from importlib.metadata import entry_points

    found: Rewrites = {}
    for entry in sorted(entry_points(group=ENTRY_POINT_GROUP), key=lambda entry: entry.name):
        with _reporting(f"the plug-in '{entry.name}' ({entry.value})"):
            loaded = entry.load()
            members = vars(loaded).values() if isinstance(loaded, ModuleType) else [loaded]
            found |= _rewrites_among(members, entry.module)
    return found


def load(*paths: "str | os.PathLike[str]") -> None:
    """Registers the passes, patterns and ops of Python or PDL files, whose names then work in every pipeline."""
    installed_rewrites()
    for path in map(Path, paths):
        _LOADED.update(_load_pdl(path) if path.suffix.lower() in (".mlir", ".pdl") else _load_python(path))


def load_files(paths: Sequence[Path]) -> Registry:
    """For a command, which knows only the files of its own `--load`."""
    _LOADED.clear()
    load(*paths)
    return registry()


def registry() -> Registry:
    return Registry(installed_rewrites() | _LOADED)


def _load_python(path: Path) -> Rewrites:
    source = read_file(path)
    module = ModuleType(f"lowerdeck_loaded_{path.stem}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module  # dataclasses look their module up
    if (folder := str(path.resolve().parent)) not in sys.path:
        sys.path.append(folder)  # so that the file can import its neighbours
    with _reporting(str(path)):
        exec(compile(source, str(path), "exec"), vars(module))
    return _rewrites_among(vars(module).values(), module.__name__)


def _rewrites_among(values: Any, package: str) -> Rewrites:
    """Those that are defined in the package, not merely imported by it."""
    found: Rewrites = {}
    for kind in values:
        if not isinstance(kind, type) or isabstract(kind) or not f"{kind.__module__}.".startswith(f"{package}."):
            continue
        if issubclass(kind, ModulePass):
            kind.name = vars(kind).get("name") or pattern_name(kind)
            found[kind.name] = kind
        elif issubclass(kind, RewritePattern):
            found[pattern_name(kind)] = kind
    return found


def _load_pdl(path: Path) -> Rewrites:
    """Each pattern goes by its symbol's name, or else by the file's."""
    from xdsl.dialects import pdl

    from .passes.pdl_patterns import PdlPattern

    context = full_context()
    module = read_module(read_file(path), str(path), context)
    verify(module, str(path))
    groups: dict[str, list[RewritePattern]] = {}
    patterns = [op for op in module.walk() if isinstance(op, pdl.PatternOp)]
    if not patterns:
        raise InputError(f"cannot load {path}: it has no pdl.pattern", "give a model as the argument, not with --load")
    for pattern in sorted(patterns, key=lambda pattern: -pattern.benefit.value.data):
        name = pattern.sym_name.data if pattern.sym_name else path.name.partition(".")[0]
        groups.setdefault(name, []).append(PdlPattern(pattern, context, f"the pattern '{name}' of {path}"))

    def match_and_rewrite(self: Any, op: Any, rewriter: Any) -> None:
        for pattern in self.patterns:
            if not rewriter.has_done_action:
                pattern.match_and_rewrite(op, rewriter)

    members = {"match_and_rewrite": match_and_rewrite, "__doc__": f"A PDL pattern of {path}."}
    kinds = [type(name, (RewritePattern,), {**members, "patterns": group}) for name, group in groups.items()]
    return {pattern_name(kind): kind for kind in kinds}


@contextmanager
def _reporting(what: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == what]
        where = f"{what}, line {lines[-1]}" if lines else what
        if isinstance(error, LowerdeckError):
            raise InputError(f"cannot load {where}: {error.message}", error.way_out) from error
        raise InputError(f"cannot load {where}: {type(error).__name__}: {error}") from error
