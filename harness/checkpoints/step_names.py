"""How training runs name their steps: a prefix, a number, and perhaps a format's suffix."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass
from typing import TypeAlias

Number: TypeAlias = int | float

READABLE = (".safetensors", ".msgpack", ".flax", ".npz", ".eqx", ".ckpt")
# These count as steps too: reading one then says why it cannot be read, where overlooking it
# would quietly check an older step.
FOREIGN = (".index", ".pkl", ".pickle", ".pt", ".pth", ".weights.h5", ".h5", ".keras")

# One of several files that make up one set of weights, as Hugging Face names them.
SHARD = re.compile(r"-\d+-of-\d+$")

# Flax writes a step as Python prints it, so 2.5 and 1e-05 are steps.
_UNSIGNED = r"[0-9]+(?:\.[0-9]+)?(?:[eE][-+]?[0-9]+)?"
# Coach: the checkpoint's number, then environment steps.
_COACH = re.compile(r"([0-9]+)_Step-[0-9]+")
_USUAL_PREFIX = re.compile(r"|(.*[._-])?(checkpoint|ckpt|step|epoch|iter)[._=-]?", re.IGNORECASE)
_SEPARATORS = ("_", "-", "=")


@dataclass(frozen=True)
class StepName:
    """A name that ends in a number. Names with the same prefix form a series."""

    prefix: str
    number: Number

    @property
    def is_usual(self) -> bool:
        """Whether the name says that it is a step: `10`, `checkpoint_10`, `model.ckpt-10`."""
        return bool(_USUAL_PREFIX.fullmatch(self.prefix))

    @property
    def is_set_apart(self) -> bool:
        """Whether the number stands by itself, as in `policy_10` and not in `resnet50`."""
        return self.is_usual or self.prefix.endswith(_SEPARATORS)


def stem(name: str) -> str:
    """A name without the suffixes of checkpoint formats."""
    for suffix in (*READABLE, *FOREIGN, ".orbax"):
        if name.endswith(suffix):
            return stem(name.removesuffix(suffix))
    return name


def parse_number(text: str) -> Number | None:
    """The step that a text spells, such as `10`, `-3` or `1e-05`."""
    if not re.fullmatch(f"-?{_UNSIGNED}", text) or not math.isfinite(float(text)):
        return None
    return int(text) if text.lstrip("-").isdecimal() else float(text)


def parse_name(name: str, prefix: str | None = None) -> StepName | None:
    """Splits a name after the given prefix, or else before its last number."""
    text = stem(name)
    if SHARD.search(text):
        return None
    if coach := _COACH.fullmatch(text):
        text = coach[1]
    prefix = _prefix_of(text) if prefix is None else prefix
    number = parse_number(text[len(prefix) :]) if text.startswith(prefix) else None
    return None if number is None else StepName(prefix, number)


def _prefix_of(text: str) -> str:
    prefix = text[: max((match.start() for match in re.finditer(_UNSIGNED, text)), default=0)]
    # The dash of `ckpt_-3` is a sign, and that of `ckpt-3` is not.
    is_signed = prefix == "-" or (prefix.endswith("-") and prefix[:-1].endswith(_SEPARATORS))
    return prefix[:-1] if is_signed else prefix
