"""Where in a file of IR an op stands, for errors."""

from typing import NamedTuple

from xdsl.ir import Operation
from xdsl.utils.lexer import Input

SOURCE_KEY = "source_line"  # of the Python attribute that the parser leaves on each op
_LONGEST = 160  # characters of a line that are shown; it may hold a model's weights


class SourceLine(NamedTuple):
    file: Input
    position: int

    def __str__(self) -> str:
        return f"{self.file.name}:{self.number}:{self.position - self._start + 1}"

    @property
    def number(self) -> int:
        return 1 + self.file.content.count("\n", 0, self.position)

    @property
    def _start(self) -> int:
        return self.file.content.rfind("\n", 0, self.position) + 1

    @property
    def text(self) -> str:
        """From the position to the end of its line."""
        return self.file.content[self.position : self.position + _LONGEST].partition("\n")[0].rstrip()

    @property
    def shown(self) -> str:
        line = self.file.content[self._start : self._start + _LONGEST + 1].partition("\n")[0].rstrip()
        return f"  {self.number} | {line[:_LONGEST].strip()}{'…' * (len(line) > _LONGEST)}"


def source_line(op: Operation) -> SourceLine | None:
    return vars(op).get(SOURCE_KEY)
