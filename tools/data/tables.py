"""Reads a table of numbers from CSV, as spreadsheets, pandas and `numpy.savetxt` write it."""

import csv
import re
from pathlib import Path

from ...errors import InputError
from ..console.display import report

# A row of empty cells, Excel's hint, or a comment. A spreadsheet's error, such as #N/A or #DIV/0!, is not a comment.
_NO_DATA = re.compile(r"[\s,;]*|sep=.|\s*#(?!N/A|[A-Z/0]+[!?]|#+\s*[,;\t]).*")
_MISSING = re.compile(r"#N/A|#[A-Z/0]+[!?]|n/?a|null|none|-|\?", re.IGNORECASE)
_GROUPED = re.compile(r"[-−+]?[1-9]\d{0,2}[.,]\d{3}")  # such as 1,234: its mark may separate thousands or decimals
# A comma comes last, since it may be a decimal mark. `csv.Sniffer` takes `1,5;2,5` for three cells.
_DELIMITERS = ";\t,"
_WORDS = {"true": 1, "false": 0}

Rows = dict[int, list[str]]  # the cells of each line, by its number


def read_table(path: Path, text: str) -> list[list[int | float]]:
    lines = dict(enumerate(text.splitlines(), 1))
    rows, delimiter = _cells(path, {n: line for n, line in lines.items() if not _NO_DATA.fullmatch(line)})
    comma = delimiter in (";", "\t")
    if rows and _is_header(path, list(rows.values()), comma):
        header = rows.pop(min(rows))
        indexed = len(header) > 1 and not header[0]  # pandas writes its index under an empty heading
        rows = {n: row[indexed:] for n, row in rows.items()}
    if not rows:
        raise InputError(f"{path} holds no numbers")
    table = [_numbers(f"{path}, line {n}", row, comma) for n, row in rows.items()]
    for n, row in rows.items():
        if len(row) != len(table[0]):
            raise InputError(f"{path}, line {n}: {len(row)} values, but the first row has {len(table[0])}")
    if comma:
        _check_decimal_marks(path, rows, delimiter)
    if len(table[0]) == 1 and (gaps := [n for n in range(1, max(rows)) if not lines[n].strip()]):
        report("note", f"{path}, line {gaps[0]} is empty, and is skipped; in one column that may be a missing value")
    return table


def _cells(path: Path, lines: dict[int, str]) -> tuple[Rows, str]:
    """The cells and their delimiter: the first of `_DELIMITERS` on the last line, or else spaces."""
    last = re.sub(r'"[^"]*"', "", lines[max(lines)]) if lines else ""
    delimiter = next((mark for mark in _DELIMITERS if mark in last), " ")
    reader = csv.reader((line.strip(" ") for line in lines.values()), delimiter=delimiter, skipinitialspace=True)
    numbers, rows = list(lines), {}
    try:
        for row in reader:
            rows[numbers[reader.line_num - 1]] = [cell.strip() for cell in row]
    except csv.Error as error:
        raise InputError(f"{path} is not valid CSV: {error}") from None
    if all(len(row) > 1 and not row[-1] for row in rows.values()):  # each line ends with a delimiter
        rows = {n: row[:-1] for n, row in rows.items()}
    return rows, delimiter


def _number(cell: str, decimal_comma: bool) -> int | float | None:
    cell = (cell.replace(",", ".") if decimal_comma else cell).replace("−", "-")
    for kind in (int, float):
        try:
            return kind(cell) if "_" not in cell else None
        except ValueError:
            continue
    return _WORDS.get(cell.lower())


def _numbers(place: str, cells: list[str], comma: bool) -> list[int | float]:
    numbers = []
    for cell in cells:
        if not cell:
            raise InputError(f"{place}: a value is missing")
        if (number := _number(cell, comma)) is None:
            raise InputError(
                f"{place}: '{cell[:40]}' is not a number",
                "keep only the input's numbers, with no units or thousands separators, under at most one line of names",
            )
        numbers.append(number)
    return numbers


def _is_header(path: Path, rows: list[list[str]], comma: bool) -> bool:
    first = rows[0]
    if all(_number(cell, comma) is None for cell in first):
        # A row of missing or mistyped values is no header: it must be reported, not dropped.
        mistyped = len(first) == 1 and re.match(r"\W*\d", first[0])
        return not mistyped and not all(not cell or _MISSING.fullmatch(cell) for cell in first)
    counted = [str(column) for column in range(len(first))]
    if len(rows) == 1 or first != counted:
        return len(rows) > 1 and first == ["", *counted[:-1]]
    # pandas names unnamed columns 0, 1, 2. That is a header if the next row holds only floats.
    is_header = all(isinstance(_number(cell, comma), float) for cell in rows[1])
    if is_header or len(first) > 1:
        report("note", f"the first line of {path} counts from 0, and is taken as {'a header' if is_header else 'data'}")
    return is_header


def _check_decimal_marks(path: Path, rows: Rows, delimiter: str) -> None:
    """Refuses 1,234 or 1.234, unless another cell or the delimiter shows that the mark is a decimal one."""
    marked = [(n, cell, mark) for n, row in rows.items() for cell in row for mark in ".," if mark in cell]
    decimal = {mark for _, cell, mark in marked if not _GROUPED.fullmatch(cell)}
    if not decimal:
        decimal = {"," if delimiter == ";" and any(mark == "," for *_, mark in marked) else "."}
    for n, cell, mark in marked:
        if mark not in decimal:
            raise InputError(
                f"{path}, line {n}: the '{mark}' in '{cell}' could mark decimals or thousands",
                "write decimal points, and no thousands separators",
            )
