"""LiteRT's `Interpreter`, of any release."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np


def signature_runner(
    interpreter: Any, signature: str, inputs: Sequence[str], outputs: Sequence[str]
) -> Callable[[Sequence[Any]], list[Any]]:
    """A function on the tensors of these names, in their order."""
    serve = interpreter.get_signature_runner(signature)

    def run(arrays: Sequence[Any]) -> list[Any]:
        try:
            found = serve(**{name: arrays[index] for index, name in enumerate(inputs)})
        except ValueError as error:
            # The model has run, but the Python interpreter cannot read a tensor with no elements.
            details = serve.get_output_details()
            if "Invalid tensor size" not in str(error) or all(
                x["shape"].all() for x in details.values()
            ):
                raise
            found = {
                name: interpreter.get_tensor(x["index"])
                if x["shape"].all()
                else np.zeros(x["shape"], x["dtype"])
                for name, x in details.items()
            }
        return [found[name] for name in outputs]

    return run


def delegated(interpreter: Any) -> float:
    """The share of the first subgraph's operators that a delegate has taken."""
    ops = interpreter._get_ops_details()
    makers = {int(y): op for op in ops if op["op_name"] != "DELEGATE" for y in op["outputs"]}
    taken = set()
    for part in (op for op in ops if op["op_name"] == "DELEGATE"):
        given, pending = set(map(int, part["inputs"])), list(map(int, part["outputs"]))
        while pending:
            tensor = pending.pop()
            if tensor in makers and tensor not in given and makers[tensor]["index"] not in taken:
                taken.add(makers[tensor]["index"])
                pending += map(int, makers[tensor]["inputs"])
    return len(taken) / max(1, sum(op["op_name"] != "DELEGATE" for op in ops))
