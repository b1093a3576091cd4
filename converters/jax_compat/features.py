"""The features that depend on JAX's private API, and the error for one that a JAX has broken."""

from __future__ import annotations

import contextlib
import enum
import pkgutil
from collections.abc import Iterator
from typing import Any

import jax

from jaxcross.converters.backends import LostFeatureError

NEWEST_TESTED = "0.12.2"


class Feature(enum.Enum):
    """A feature that needs private API. Its value finishes the sentence "jaxcross cannot ..."."""

    SYMBOLIC_SIZES = "lower or explain a row with symbolic sizes"
    SCANS = "lower or explain a scan"
    REFERENCES = "lower a model that uses `jax.new_ref`"
    HIGH_LEVEL = "lower a model with high-level (hijax) primitives"
    PALLAS = "lower a Pallas kernel, or run one on the CPU"
    DEFINITIONS = "lower the primitives that JAX itself defines by simpler ones"
    CUSTOM_KEYS = "lower random keys of a custom generator"
    RANDOM_BITS = "lower random draws"
    SAMPLERS = "lower gamma and Poisson draws"
    SOURCE_LINES = "name an operation's source line, or cache results"
    LOCAL_PYTREES = "send pytree classes from a script or a notebook to `jaxcross.check`'s workers"
    SENT_TRACES = "send the trace of a model that cannot be copied to `jaxcross.check`'s workers"
    EXECUTABLES = "keep compiled code between runs"
    PRIMITIVE_CASES = "run the benchmark of JAX's primitive cases"


@contextlib.contextmanager
def needed_for(feature: Feature) -> Iterator[None]:
    """Wraps a use of private API, and raises `LostFeatureError` if that has gone or changed."""
    try:
        yield
    except (ImportError, AttributeError, LookupError, TypeError) as error:
        raise LostFeatureError(
            f"With JAX {jax.__version__}, jaxcross cannot {feature.value}: a private part of JAX "
            f"has changed ({type(error).__name__}: {error}). Upgrade jaxcross, or install a JAX "
            f"that it was tested with: pip install 'jax<={NEWEST_TESTED}'"
        ) from error


def private(name: str, *older_names: str) -> Any:
    """Imports the first of these names that exists. Each is spelled `module:attribute`."""
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError):
        if older_names:
            return private(*older_names)
        raise
