"""Reading and writing files, with errors that name them. A written file is either whole or as it was before."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from ..errors import InputError


def read_file(path: Path, count: int = -1) -> bytes:
    try:
        with open(path, "rb") as file:
            return file.read(count)
    except (OSError, ValueError) as error:
        raise InputError(f"cannot read {str(path)[:300]}: {getattr(error, 'strerror', None) or error}") from None


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` when the block ends without an error, with its permissions."""
    special = os.path.exists(path) and not os.path.isfile(path)  # a device or a pipe must not be replaced
    final = Path(os.path.realpath(path))
    draft = path if special else final.with_name(f".{os.urandom(6).hex()}.part")
    try:
        with open(draft, "wb") as file:
            if not special:
                with suppress(OSError):  # there may be no old file, or no permissions where it is
                    os.chmod(draft, final.stat().st_mode & 0o777)
            yield file
        if not special:
            _rename(draft, final)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror or error}") from None
    finally:
        if not special:
            with suppress(OSError):
                os.unlink(draft)


def _rename(draft: Path, final: Path) -> None:
    """Windows refuses while anyone has either file open, as a reader or a virus scanner does for a moment."""
    for pause in (0.01, 0.03, 0.1, 0.3, 1) if os.name == "nt" else ():
        with suppress(PermissionError):
            return os.replace(draft, final)
        time.sleep(pause)
    return os.replace(draft, final)
