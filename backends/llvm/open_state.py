"""The lines of a C header that keep a state of open size, in memory from `malloc` that doubles when it is full."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import pairwise
from string import Template

from ...runtime.native import Operand
from ...symbolic import sizes

_FIELDS = """
    struct { unsigned char *start; size_t bytes; } rooms[$rooms], swapped;
    int64_t dims[$dims]; /* the state's open sizes */
    int has_run;"""
_FUNCTIONS = """
static inline int64_t ${p}_min_(int64_t a, int64_t b) { return a < b ? a : b; }
static inline int64_t ${p}_max_(int64_t a, int64_t b) { return a < b ? b : a; }
static inline int64_t ${p}_mod_(int64_t a, int64_t b) { return b < 1 ? 0 : (a % b + b) % b; }
static inline int64_t ${p}_div_(int64_t a, int64_t b) { return b < 1 ? a : (a - ${p}_mod_(a, b)) / b; }

/* The bytes are a double, which cannot overflow. What the room holds stays, even if this fails. */
static inline int ${p}_reserve_(${p}_model *model, int room, double bytes) {
    void *start;
    if (model->rooms[room].start && bytes <= (double)model->rooms[room].bytes) return 1;
    if (!model->allocation || bytes > (double)(SIZE_MAX / 4)) return 0;
    if (!(start = realloc(model->rooms[room].start, 2 * (size_t)bytes + 64))) return 0;
    model->rooms[room].start = (unsigned char *)start;
    model->rooms[room].bytes = 2 * (size_t)bytes + 64;
    return 1;
}
"""
_NAMES = {"min": "min", "max": "max", "%": "mod", "//": "div"}


class OpenState:
    def __init__(self, name: str, symbols: Mapping[str, int], has_caches: bool) -> None:
        """`symbols` has the place of each input's open size in `sizes`."""
        self.name, self.symbols, self.rooms = name, symbols, 0
        self.dims: dict[str, int] = {}
        self.roll_back = f"{name}_native_roll_back(model->context), " if has_caches else ""
        self.before, self.after, self.commit = list[str](), list[str](), list[str]()

    def _size(self, size: sizes.Size) -> str:
        def atom(own: sizes.Atom) -> str:
            if not own.args:
                return f"sizes[{self.symbols[own.text]}]"
            return f"{self.name}_{_NAMES[own.kind]}_({', '.join(map(self._size, own.args))})"

        terms = sizes.terms_of(size).items()
        return " + ".join(" * ".join([*map(atom, atoms), f"INT64_C({scale})"]) for atoms, scale in terms) or "0"

    def _shape(self, operand: Operand) -> list[str]:
        return [self._size(sizes.parse(str(size))) for size in operand.shape]

    def _bytes(self, operand: Operand, shape: Sequence[str]) -> str:
        return " * ".join([f"{operand.dtype.itemsize}.0", *(f"(double){self.name}_max_({size}, 0)" for size in shape)])

    def _reserve(self, room: int, count: str, undo: str = "") -> list[str]:
        failure = f'{self.name}_fail_(model, {self.name.upper()}_NO_MEMORY, "there is no memory for the state", sizes)'
        return [f"if (!{self.name}_reserve_(model, {room}, {count}))", f"    return {undo}{failure};"]

    def add(self, old: Operand, new: Operand, positions: tuple[int, int], slot: int, is_cache: bool) -> None:
        """`positions` are those among the buffers, and `slot` is where `sizes` has the output's shape."""
        room, start, before = self.rooms, f"model->rooms[{self.rooms}].start", self._bytes(old, self._shape(old))
        shape = self._shape(new) if new.is_fixed else [f"sizes[{slot + axis}]" for axis in range(len(new.shape))]
        self.rooms += 1 if is_cache else 2
        self.before += self._reserve(room, before)
        if is_cache or new.is_fixed:
            self.before += self._reserve(written := room + (not is_cache), self._bytes(new, self._shape(new)))
            self.before.append(f"buffers[{positions[1]}] = model->rooms[{written}].start;")
        else:
            self.after += self._reserve(room + 1, count := self._bytes(new, shape), self.roll_back)
            copy = f"memcpy(model->rooms[{room + 1}].start, buffers[{positions[1]}], (size_t)({count}));"
            self.after.append(f"if ({count} > 0) {copy}")
        self.before += [
            f"if (!model->has_run) memset({start}, 0, (size_t)({before}));",
            f"buffers[{positions[0]}] = {start};",
        ]
        if not is_cache:
            rooms = "model->swapped", f"model->rooms[{room}]", f"model->rooms[{room + 1}]", "model->swapped"
            self.commit.append(" ".join(f"{a} = {b};" for a, b in pairwise(rooms)))
        for symbol, size in zip(old.shape, shape):
            if isinstance(symbol, str) and symbol not in self.dims:
                self.commit.append(f"model->dims[{self.dims.setdefault(symbol, len(self.dims))}] = {size};")

    def template_values(self) -> dict[str, str]:
        values = {
            "open_fields": Template(_FIELDS).substitute(rooms=self.rooms, dims=len(self.dims) or 1),
            "open_functions": Template(_FUNCTIONS).substitute(p=self.name),
            "open_declarations": f"\nvoid {self.name}_native_roll_back(void *context);" if self.roll_back else "",
            "open_roll_back": self.roll_back,
            "open_reset": "\n    if (model) model->has_run = 0;",
            "open_release": f"    for (int at = 0; at < {self.rooms}; at++) free(model->rooms[at].start);\n",
        }
        return values if self.rooms else dict.fromkeys(values, "")

    @property
    def handle_bytes(self) -> int:
        return 16 * self.rooms + 8 * len(self.dims) + 32 if self.rooms else 0
