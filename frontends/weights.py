"""The file that holds the large arrays of printed IR.

It is a line with the format's name and version, a line of JSON that lists each array as `[digest, type, shape]`,
and then the arrays' little-endian bytes in that order.
"""

import json
import math
import os
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from ..dialects.attributes import Array
from ..errors import InputError, ModelError
from ..system.files import replacing
from ..tensors import dtypes

FORMAT, VERSION = b"lowerdeck-weights", 1


def weights_beside(ir_file: Path) -> Path:
    return ir_file.with_name(f"{ir_file.name}.weights")


def write_weights(path: Path, arrays: Mapping[str, Array]) -> None:
    index = [(digest, dtypes.NAMES[held.array.dtype], held.array.shape) for digest, held in arrays.items()]
    with replacing(path) as file:
        file.write(b"%s %d\n%s\n" % (FORMAT, VERSION, json.dumps(index).encode()))
        for held in arrays.values():
            file.write(np.ascontiguousarray(held.array).reshape(-1).view(np.uint8).data)


def read_weights(path: Path) -> dict[str, Array]:
    try:
        with open(path, "rb") as file:
            name, _, version = file.readline(100).partition(b" ")
            if name != FORMAT:
                raise ModelError(f"{path} is not a lowerdeck weights file")
            if int(version) != VERSION:
                raise ModelError(f"{path} has version {int(version)} of the weights format", "upgrade lowerdeck")
            arrays, length = {}, os.fstat(file.fileno()).st_size
            for digest, kind, shape in json.loads(file.readline()):
                dtype = dtypes.BY_NAME[kind]
                size = math.prod(int(extent) for extent in shape) * dtype.itemsize
                if not 0 <= size <= length - file.tell():
                    raise ValueError("it is cut short")
                arrays[digest] = Array(np.frombuffer(file.read(size), dtype).reshape(shape))
                if arrays[digest].digest != digest:
                    raise ValueError("an array does not match its digest")
            return arrays
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except (ValueError, TypeError, KeyError, OverflowError, RecursionError) as error:
        raise ModelError(f"{path} is damaged: {error}", "write the IR again with lowerdeck-opt -o") from None
