# pyright: reportMissingImports=false
"""Tells whether a weight has changed, without reading it in every call.

A tensor's version counter misses writes through `.data`. So its storage is marked as copy-on-write, with nobody to
share it: PyTorch then takes the mark off, and copies nothing, when anything asks to write there.
"""

import ctypes
import hashlib
from collections.abc import Hashable
from contextlib import suppress
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

import torch

# By storage, and shared by all graphs, since one graph may put back a mark whose loss another has not seen.
_DIGESTS: WeakKeyDictionary[Any, bytes] = WeakKeyDictionary()


def stamp(weight: "torch.Tensor") -> Hashable | None:
    """It is equal only for equal values. None if they could change unnoticed."""
    storage = weight.untyped_storage()
    if not torch._C._is_cow_tensor(weight) or storage not in _DIGESTS:
        _DIGESTS.pop(storage, None)
        if not storage.resizable() and _has_other_users(storage):  # as after `.numpy()`, whose array writes directly
            return None
        content = (ctypes.c_char * storage.nbytes()).from_address(storage.data_ptr())
        try:
            torch._lazy_clone(weight.detach())
        except RuntimeError:  # the memory is not PyTorch's own
            return stamp(weight) if _moved_out_of_file(weight) else None
        _DIGESTS[storage] = hashlib.sha256(content).digest()
    return _DIGESTS[storage], weight.storage_offset()


def _has_other_users(storage: Any) -> bool:
    return torch._C._storage_Use_Count(storage._cdata) > 2  # the weight, and this Python object


def _moved_out_of_file(weight: "torch.Tensor") -> bool:
    """`from_pretrained` leaves weights in a private mapping of their file, so a copy can take their place."""
    address = weight.data_ptr()
    with suppress(OSError):  # only Linux has this list
        for line in Path("/proc/self/maps").read_bytes().splitlines():
            span, access, _, _, inode, *_ = line.split()
            if access.endswith(b"p") and int(inode) and address in range(*(int(x, 16) for x in span.split(b"-"))):
                with torch.inference_mode(weight.is_inference()):
                    weight.data = weight.detach().clone()
                return True
    return False
