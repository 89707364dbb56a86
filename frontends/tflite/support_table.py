"""Prints the table of operators in docs/tflite-operators.md: `python -m lowerdeck.frontends.tflite.support_table`."""

from .reading import OPERATOR_NAMES
from .registry import built_in

_NOT_OPERATORS = {"CUSTOM", "DELEGATE", "PLACEHOLDER_FOR_GREATER_OP_CODES"}


def table() -> str:
    own = built_in()
    rows = ["| Operator | Quantised | Limits |", "| --- | --- | --- |"]
    for name, custom in sorted(own, key=lambda key: key[::-1]):
        entry = own[name, custom]
        rows.append(f"| `{name}`{' (custom)' * custom} | {'yes' * entry.quantized} | {entry.limits} |")
    missing = set(OPERATOR_NAMES.values()) - {name for name, _ in own} - _NOT_OPERATORS
    refused = ", ".join(f"`{name}`" for name in sorted(missing) if not name.startswith("STABLEHLO_"))
    count = sum(not custom for _, custom in own)
    return "\n".join(
        [*rows, "", f"That is {count} builtins. Refused by name: {refused}, and the rest of StableHLO.", ""]
    )


if __name__ == "__main__":
    print(table(), end="")
