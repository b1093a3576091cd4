"""Registering the calling program's own model and converters in the workers."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import cloudpickle

from jaxcross.converters.base import Converter
from jaxcross.converters.registry import converter, is_free
from jaxcross.harness.api.caller import Caller, modules_by_value
from jaxcross.harness.api.model_transfer import callers_model
from jaxcross.harness.catalog.registry import replace_example
from jaxcross.harness.catalog.sources import Sources
from jaxcross.harness.errors import UsageError
from jaxcross.harness.models import settings
from jaxcross.harness.models.example import Example, Harness


@contextlib.contextmanager
def shipped(
    name: str,
    model: Harness | Callable[[], Harness],
    variants: Sequence[Sequence[Any]],
    converters: Mapping[str, type[Converter]],
    folder: Path,
) -> Iterator[Sources]:
    """Yields the sources that register a model and converters in workers.

    Within the block, workers can ask this process for the model.
    """
    rows, registration = Example(name, "", variants), folder / "register.pickle"
    example = replace(rows, builder=functools.partial(callers_model, folder, rows))
    call = functools.partial(_register, example, converters, settings.current())
    try:
        with modules_by_value(every=False):
            pickled = cloudpickle.dumps(call)
    except Exception as error:
        raise UsageError(
            f"A converter cannot be sent to a worker process ({error}). Its class must have no "
            "open file or lock among its attributes or globals."
        ) from error
    registration.write_bytes(pickled)
    with Caller(model, rows, folder).offered():
        yield Sources(pickled=registration)


def _register(
    example: Example, converters: Mapping[str, type[Converter]], jax_settings: Mapping[str, Any]
) -> None:
    settings.apply(jax_settings)
    # Unpickling imports the caller's modules, which may have registered the same names.
    replace_example(example)
    for name, cls in converters.items():
        if is_free(name):
            converter(name)(cls)
