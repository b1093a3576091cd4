"""Prints a graph as text."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from jaxcross.converters.ir.graph import Block, Value

_SHOWN_ELEMENTS = 4


def text_of(block: Block) -> str:
    """One line for each node, with its module and source line. Weights show as their types."""
    names: dict[Value, str] = {}

    def name(value: Value) -> str:
        if value.const is not None and value.const.size <= _SHOWN_ELEMENTS:
            return str(value.const).replace("\n", "")
        if value not in names:
            names[value] = f"{'%' if value.const is None else '$'}{len(names)}"
        return names[value] if value.const is None else f"{names[value]}: {value.type}"

    def declared(values: Sequence[Value]) -> str:
        return ", ".join(f"{name(value)}: {value.type}" for value in values)

    def lines(block: Block, indent: str) -> Iterator[str]:
        yield f"{indent}block({declared(block.params)}):"
        for node in block.nodes:
            given = [f"{k}={v}" for k, v in node.op.params.items() if v is not None]
            call = f"{node.op.name}({', '.join([*map(name, node.args), *given])})"
            place = " ".join(filter(None, (node.source.scope, node.source.line)))
            yield f"{indent}  {declared(node.outs)} = {call}{f'  # {place}' if place else ''}"
            for inner in node.blocks:
                yield from lines(inner, indent + "    ")
        yield f"{indent}  return {', '.join(map(name, block.results))}"

    return "\n".join(lines(block, ""))
