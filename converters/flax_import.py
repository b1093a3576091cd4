"""Lets Flax NNX be imported beside JAX 0.12.2.

Flax 0.12.12 imports a private table that this JAX removed, and pip installs the two together.
"""

from __future__ import annotations

import sys


class _BeforeNnx:
    """An import hook that finds no module, but patches JAX just before NNX is imported."""

    def find_spec(self, name: str, *_: object, **__: object) -> None:
        if name == "flax.nnx":
            from jaxcross.converters.jax_compat import restore_registry

            restore_registry()


def mend() -> None:
    """Installs the hook, without importing JAX or Flax."""
    sys.meta_path.insert(0, _BeforeNnx())
