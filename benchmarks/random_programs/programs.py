"""A random program as lines of Python, so that a failing one can be printed and cut down."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from numpy.typing import NDArray

from jaxcross.converters.program import Program

Array = NDArray[Any]


def drawn(seed: int, shape: Sequence[int], dtype: str) -> Array:
    """The constants and inputs of programs. Some integers are near the ends of their dtype."""
    rng = np.random.default_rng([seed, *shape])
    if dtype == "bool":
        return np.asarray(rng.random(shape) < 0.5)
    if jnp.issubdtype(dtype, jnp.floating):
        return np.asarray(rng.normal(size=shape)).astype(dtype)
    info = np.iinfo(dtype)
    low, high = (info.min, info.max) if seed % 4 == 0 else (max(info.min, -6), 9)
    return np.asarray(rng.integers(low, high, shape, dtype, endpoint=True))


def weights(seed: int, shape: Sequence[int], inputs: int | None) -> jax.Array:
    """A layer's weights, scaled by its number of inputs: by default, all axes but the last."""
    fan_in = max(1, inputs or math.prod(shape[:-1]))
    return jnp.asarray(drawn(seed, shape, "float32") / np.float32(math.sqrt(fan_in)))


NAMESPACE = {"jax": jax, "jnp": jnp, "lax": lax, "np": np, "drawn": drawn, "weights": weights}


@dataclass(frozen=True)
class Script:
    """A program.

    Attributes:
        inputs: Each one's type, by name. Sizes may be symbolic.
        lines: Each name's expression, in order.
        types: The type of every name.
    """

    seed: int
    inputs: Mapping[str, Any]
    lines: Mapping[str, str]
    outputs: Sequence[str]
    types: Mapping[str, Any]

    def run(self, *arrays: Any, each: Callable[[Any], Any] = lambda y: y) -> list[Any]:
        """The outputs. `each` is applied to the result of every line."""
        scope = NAMESPACE | dict(zip(self.inputs, arrays, strict=True))
        for name, expression in self.lines.items():
            scope[name] = each(jnp.asarray(eval(expression, scope)))
        return [scope[name] for name in self.outputs]

    def program(self, calibration: Sequence[list[Array]] = ()) -> Program:
        """As a converter takes it."""
        specs = list(self.inputs.values())
        return Program(
            "random", lambda _, *xs: self.run(*xs), [], specs, calibration=lambda: calibration
        )

    @property
    def is_symbolic(self) -> bool:
        """Whether any size of an input is."""
        return any(jax.export.is_symbolic_dim(d) for x in self.inputs.values() for d in x.shape)

    def trials(self) -> list[list[Array]]:
        """Three sets of inputs, so that a loaded model takes other branches and other sizes."""
        return [
            [
                drawn(seed + index, [size_at(dim, b, t) for dim in x.shape], x.dtype.name)
                for index, x in enumerate(self.inputs.values())
            ]
            for seed, b, t in ((self.seed, 2, 5), (self.seed + 99, 1, 1), (self.seed + 199, 5, 2))
        ]

    def pruned(self) -> Script:
        """Without the lines and inputs that no output needs. A symbol keeps its input."""
        needed = set(self.outputs)
        for name, expression in reversed(list(self.lines.items())):
            needed.update(re.findall(r"\bv\d+\b", expression) if name in needed else ())
        lines = {name: text for name, text in self.lines.items() if name in needed}
        return replace(
            self, inputs={n: x for n, x in self.inputs.items() if n in needed}, lines=lines
        )

    def __str__(self) -> str:
        inputs = ", ".join(f"{n}: {x.dtype}{list(x.shape)}" for n, x in self.inputs.items())
        lines = "".join(f"    {name} = {text}\n" for name, text in self.lines.items())
        return f"def seed_{self.seed}({inputs}):\n{lines}    return {', '.join(self.outputs)}"


def size_at(dim: Any, b: int, t: int) -> int:
    """A dimension as a number."""
    functions = {"floordiv": lambda x, y: x // y, "mod": lambda x, y: x % y}
    return int(eval(str(dim).replace("^", "**"), {"b": b, "t": t, **functions}))
