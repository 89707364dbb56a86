"""Prints the table of operators in docs/onnx-operators.md: `python -m lowerdeck.frontends.onnx.support_table`."""

from collections.abc import Iterator

from onnx import defs

from . import functions, registry


def table() -> str:
    schemas: dict[tuple[str, str], list[defs.OpSchema]] = {}
    for schema in defs.get_all_schemas_with_history():
        if schema.since_version <= registry.NEWEST_OPSET:
            schemas.setdefault((schema.domain, schema.name), []).append(schema)
    rows, refused = ["| Operator | From opset | How | Limits |", "| --- | --- | --- | --- |"], []
    for key in sorted({*schemas, *registry.built_in()}):
        name = f"{key[0]}.{key[1]}" if key[0] else key[1]
        row = next(_ways(key, schemas.get(key, [])), None)
        if row is None:
            refused.append(f"`{name}`")
        else:
            rows.append(f"| {name} | {row} |")
    return "\n".join([*rows, "", f"Refused by name: {', '.join(refused)}.", ""])


def _ways(key: tuple[str, str], schemas: list[defs.OpSchema]) -> Iterator[str]:
    if versions := registry.built_in().get(key):
        first = max(min(versions), min((schema.since_version for schema in schemas), default=1))
        limits = "; ".join(dict.fromkeys(found.limits for found in versions.values() if found.limits))
        yield f"{first} | converter | {limits}"
    if with_body := [schema.since_version for schema in schemas if functions.has_standard_body(schema)]:
        yield f"{min(with_body)} | function body | "


if __name__ == "__main__":
    print(table(), end="")
