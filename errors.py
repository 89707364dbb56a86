"""Everything that a user can get wrong raises one of these."""


class LowerdeckError(Exception):
    """A problem with a model, an input or an option, with the way out where there is one."""

    def __init__(self, message: str, way_out: str | None = None) -> None:
        super().__init__(message, way_out)
        self.message, self.way_out = message, way_out

    def __str__(self) -> str:
        return f"{self.message}\n  help: {self.way_out}" if self.way_out else self.message


class ModelError(LowerdeckError):
    """The file or the IR is not a valid model."""


class UnsupportedError(LowerdeckError):
    """The model is valid, but lowerdeck cannot compile it."""


class InputError(LowerdeckError):
    """An input or an option is not what the model expects."""


class RunError(LowerdeckError):
    """A run stopped at a fault, such as an index out of range. The model works on the next call."""


class NeedsInputs(UnsupportedError):
    """The model cannot be typed until the named inputs' shapes or values are known."""

    def __init__(
        self, message: str, way_out: str | None = None, shapes: tuple[str, ...] = (), values: tuple[str, ...] = ()
    ) -> None:
        super().__init__(message, way_out)
        self.shapes, self.values = shapes, values


class NoDevice(UnsupportedError):
    """This machine has no driver, or no device, that can run the target's code."""


class GroupTooLarge(UnsupportedError):
    """A kernel, as the driver has built it, allows only `most_items` in a work-group."""

    def __init__(self, message: str, way_out: str | None = None, most_items: int = 1) -> None:
        super().__init__(message, way_out)
        self.most_items = most_items


class NotReady(InputError, UnsupportedError):
    """A pipeline gives a pass, or a back end, IR that lacks what it needs."""


def node_fault(node: str, cause: str, *numbers: int | str) -> RunError:
    """In the cause, `{0}` stands for the first of the numbers, and so on."""
    for at, number in enumerate(numbers):
        cause = cause.replace(f"{{{at}}}", str(number))
    return RunError(f"node '{node}' failed: {cause}" if node else f"the model failed: {cause}")


def no_memory(purpose: str) -> RunError:
    return RunError(f"there is not enough memory {purpose}")
