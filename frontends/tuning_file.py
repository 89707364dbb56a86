"""The JSON file in which `lowerdeck tune` keeps schedules, by machine and by kernel."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..errors import InputError
from ..system.files import read_file, replacing

_VERSION = 1
_KEY = "lowerdeck schedules"
Machines = dict[str, dict[str, dict[str, Any]]]


def read_machines(path: Path) -> Machines:
    way_out = "`lowerdeck tune MODEL -o FILE` writes one"
    try:
        content = json.loads(read_file(path))
        if (version := content[_KEY]) != _VERSION:
            raise InputError(f"{path} has version {version}, and this lowerdeck reads {_VERSION}", "upgrade lowerdeck")
        if all(isinstance(x["schedule"], str) for kernels in content["machines"].values() for x in kernels.values()):
            return content["machines"]
    except (json.JSONDecodeError, UnicodeDecodeError) as error:
        raise InputError(f"{path} is not JSON: {error}", way_out) from None
    except (KeyError, TypeError, AttributeError, RecursionError):
        pass
    raise InputError(f"{path} is not a file of schedules", way_out)


def read_schedules(path: Path) -> tuple[tuple[str, str, str], ...]:
    machines = read_machines(path).items()
    return tuple((machine, key, x["schedule"]) for machine, kernels in machines for key, x in kernels.items())


def write_machines(path: Path, machines: Mapping[str, Any]) -> None:
    with replacing(path) as file:
        file.write(json.dumps({_KEY: _VERSION, "machines": machines}, indent=2).encode() + b"\n")
