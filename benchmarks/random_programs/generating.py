"""Making a program from a seed, and cutting a failing one down."""

from __future__ import annotations

import contextlib
import functools
import math
import random
import re
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import jax

from benchmarks.random_programs import networks
from benchmarks.random_programs.grammar import DTYPES, FORMS, SIZES, WINDOWS, Blanks, kind_of
from benchmarks.random_programs.programs import NAMESPACE, Script, size_at
from jaxcross.converters.jax_compat import spec

_MOST_ELEMENTS, _MOST_AXES = 4096, 6
IMAGES = 0.2  # The share of programs that start from an image, and favour convolutions.
_LAYERS = 0.7  # The share of layers among the expressions of a program that has them.
SYMBOLS = (0, 0, 0, 0, 0, 0, 1, 2)


def generate(seed: int, layers: bool = False) -> Script:
    """A chain or a graph of up to 12 expressions. One in four has symbolic sizes.

    With `layers`, most expressions are layers with weights that a quantiser takes.
    """
    rng = random.Random(seed)
    inputs: dict[str, Any] = {}
    lines: dict[str, str] = {}
    types: dict[str, Any] = {}

    def new_input(shape: Sequence[Any], dtype: str) -> str:
        name = f"v{len(types)}"
        inputs[name] = types[name] = spec(tuple(shape), dtype)
        return name

    shape, is_image = _first_shape(rng, layers)
    first = last = new_input(shape, "float32" if is_image or layers else rng.choice(DTYPES))
    wanted = rng.randint(1, 6 if layers else 12)
    for _ in range(20 * wanted):
        operand = last if rng.random() < 0.75 else rng.choice([first, *lines])
        form, is_layer = _form(rng, types[operand], is_image, layers)
        blanks = (networks.LayerBlanks if is_layer else Blanks)(
            rng, operand, dict(types), new_input
        )
        fill = functools.cache(lambda word, blanks=blanks: getattr(blanks, word.lower())())
        text = re.sub(r"(?<![\w.])[A-Z]+\b", lambda found, fill=fill: _term(fill(found[0])), form)  # type: ignore[misc]
        if (result := _type_of(text, types, _MOST_ELEMENTS * (4 if layers else 1))) is not None:
            last = f"v{len(types)}"
            lines[last], types[last] = text, result
        if len(lines) == wanted:
            break
    outputs = [last, *(name for name in (first, *lines) if rng.random() < 0.15)]
    script = Script(seed, inputs, lines, outputs, types).pruned()
    # The first input holds every symbol plainly, so that they can be solved for.
    return replace(script, inputs={first: inputs[first], **script.inputs})


def _first_shape(rng: random.Random, layers: bool) -> tuple[list[Any], bool]:
    """Draws the first input's shape, and whether the program treats it as an image."""
    shape: list[Any] = [
        rng.choice(SIZES) for _ in range(rng.choice([0, 1, 2, 2, 2, 3, 3, 4, 4, 4, 5]))
    ]
    is_image = rng.random() < IMAGES
    if is_image:
        space = [rng.randint(3, 8) for _ in range(rng.choice([1, 2, 2, 2, 3]))]
        shape = [rng.choice(SIZES[:5]), *space, rng.choice(SIZES[:8])]
    shape = networks.first_shape(rng) if layers else shape
    for symbol in jax.export.symbolic_shape("b, t")[: rng.choice(SYMBOLS)] if shape else ():
        shape[rng.choice([0, rng.randrange(len(shape) - layers)])] = symbol
    if shape and not layers and rng.random() < 0.03:
        shape[rng.randrange(len(shape))] = 0
    return shape, is_image


def _form(rng: random.Random, operand: Any, is_image: bool, layers: bool) -> tuple[str, bool]:
    """Draws an expression with blanks for an operand, and says whether it is a layer."""
    kind = kind_of(operand.dtype)
    form = rng.choice(WINDOWS if is_image and kind == "f" and rng.random() < 0.5 else FORMS[kind])
    is_layer = layers and kind == "f" and rng.random() < _LAYERS
    if is_layer:
        has_space = 3 <= operand.ndim <= 5 and rng.random() < 0.7
        form = rng.choice(networks.CONVOLUTIONS if has_space else networks.DENSE)
    return form, is_layer


def _term(value: object) -> str:
    return f"({value})" if "%" in str(value) else str(value)


def _type_of(text: str, types: dict[str, Any], most: int) -> Any:
    """None if JAX does not take the expression, or the result is too large to be quick."""
    used = {name: types[name] for name in re.findall(r"\bv\d+\b", text)}
    with contextlib.suppress(Exception), warnings.catch_warnings(action="error"):
        y = jax.eval_shape(lambda arrays: jax.numpy.asarray(eval(text, NAMESPACE | arrays)), used)
        small = math.prod(size_at(dim, 5, 5) for dim in y.shape) <= most
        return spec(y.shape, y.dtype) if small and y.ndim <= _MOST_AXES else None
    return None


def _smaller(script: Script) -> Iterator[Script]:
    """With one output, which may be an earlier value; or with an input in a line's place."""
    for name in script.lines:
        if [name] != list(script.outputs):
            yield replace(script, outputs=[name])
    for index in range(len(script.outputs) if len(script.outputs) > 2 else 0):
        yield replace(script, outputs=[*script.outputs[:index], *script.outputs[index + 1 :]])
    for name in reversed([name for name in script.lines if name not in script.outputs]):
        lines = {other: text for other, text in script.lines.items() if other != name}
        yield replace(script, inputs={**script.inputs, name: script.types[name]}, lines=lines)


def shrink(script: Script, fails: Callable[[Script], bool]) -> Script:
    """The smallest program that single steps lead to, and that still `fails`."""
    for candidate in _smaller(script):
        pruned, (first, *_) = candidate.pruned(), script.inputs.items()
        if any(map(jax.export.is_symbolic_dim, first[1].shape)):
            pruned = replace(pruned, inputs=dict([first]) | dict(pruned.inputs))
        if fails(pruned):
            return shrink(pruned, fails)
    return script
