"""ONNX Runtime's execution providers, as lowerdeck's targets."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from ..errors import InputError, LowerdeckError
from ..machines.target import target_named

CPU = "CPUExecutionProvider"
_TARGETS = {
    "TensorrtExecutionProvider": "cuda",
    "CUDAExecutionProvider": "cuda",
    "MIGraphXExecutionProvider": "rocm",
    "ROCMExecutionProvider": "rocm",
    CPU: "cpu",
}

Providers = Sequence[str | tuple[str, Mapping[str, Any]]]


class Provider(NamedTuple):
    name: str
    options: dict[str, str]

    @property
    def target(self) -> str:
        return _TARGETS[self.name]

    @property
    def device(self) -> str:
        return "" if self.name == CPU else self.options.get("device_id", "")


def _is_available(name: str) -> bool:
    try:
        return name == CPU or (name in _TARGETS and bool(target_named(_TARGETS[name]).devices()))
    except LowerdeckError:  # there is no driver
        return False


def get_all_providers() -> list[str]:
    return list(_TARGETS)


def get_available_providers() -> list[str]:
    return list(filter(_is_available, _TARGETS))


def get_device() -> str:
    return "CPU" if get_available_providers() == [CPU] else "GPU"


def chosen_provider(providers: Providers | None, options: Sequence[Mapping[str, Any]] | None) -> Provider:
    """The first that this machine has, and else the CPU."""
    if isinstance(providers, str):
        raise InputError("providers must be a list", f"write providers=[{providers!r}]")
    if options and len(options) != len(providers or ()):
        raise InputError("provider_options must have one dict for each of the providers")
    for at, provider in enumerate(providers or ()):
        match (provider, options[at] if options else {}) if isinstance(provider, str) else provider:
            case (str(name), Mapping() as own):
                if _is_available(name):
                    return Provider(name, {key: str(value) for key, value in own.items()})
                warnings.warn(f"the provider '{name}' is not available, so the next one is used", stacklevel=4)
            case _:
                raise InputError(f"a provider is a name, or a name and a dict of options, not {provider!r}")
    return Provider(CPU, {})
