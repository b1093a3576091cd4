"""JAX's global settings, which a model's code may change and which must follow the model."""

from __future__ import annotations

import enum
import re
from collections.abc import Mapping
from typing import Any

import jax

# Settings that belong to the process, or only report and check. Others may change what a program
# computes, and each release of JAX adds some.
_NOT_OF_THE_MODEL = re.compile(
    "_(platforms?|backend|pjrt|devices?|mock|async|collectives|topology|distributed|hosts?|mtls"
    "|cache|pgle|log|logging|dump|pprint|tracebacks?|debug|checks?|guard|no_tracing|no_execution)"
    "(_|$)"
)


def current() -> dict[str, Any]:
    """The present values of the settings that can change what a model computes."""
    return {
        name: value
        for name, value in sorted(jax.config.values.items())
        if not _NOT_OF_THE_MODEL.search(name)
        and isinstance(value, str | float | int | enum.Enum | None)
    }


def apply(settings: Mapping[str, Any]) -> None:
    """Puts values from `current` in force."""
    for name, value in current().items():
        if settings.get(name, value) != value:
            jax.config.update(name, settings[name])  # type: ignore[no-untyped-call]
