"""What a model's file says about itself. No pass reads it, but it is written out again with the model."""

from typing import NamedTuple

from xdsl.dialects.builtin import ModuleOp

from ..errors import ModelError
from .attributes import Param

METADATA_KEY = "lowerdeck.metadata"


class Metadata(NamedTuple):
    name: str = ""
    doc_string: str = ""
    domain: str = ""
    model_version: int = 0
    properties: tuple[tuple[str, str], ...] = ()
    external_data: tuple[str, ...] = ()  # the files that held its weights


def write(module: ModuleOp, metadata: Metadata) -> None:
    if rows := tuple((field, value) for field, value in metadata._asdict().items() if value):
        module.attributes[METADATA_KEY] = Param(rows)


def read(module: ModuleOp) -> Metadata:
    rows = module.attributes.get(METADATA_KEY)
    try:
        read = Metadata(**dict(rows.data if isinstance(rows, Param) else ()))
        return read._replace(properties=tuple((str(key), str(value)) for key, value in read.properties))
    except (TypeError, ValueError):
        raise ModelError(f"each row of {METADATA_KEY} must be one of {Metadata._fields} and its value") from None
