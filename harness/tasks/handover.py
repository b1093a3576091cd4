"""Building a model once, and giving the same model to every other worker.

It travels as a pickle. That leaves out whatever its function did to globals, so a worker checks
that the copy traces to the same program, and else calls the function itself.
"""

from __future__ import annotations

import contextlib
import functools
import pickle
import traceback
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from jaxcross.harness.catalog import loading
from jaxcross.harness.catalog.registry import examples
from jaxcross.harness.models import settings, store
from jaxcross.harness.models.fingerprint import fingerprint
from jaxcross.harness.models.flatten import FlatModel
from jaxcross.harness.models.stateful.flat import Flat, FlatStateful, example_traces, flatten
from jaxcross.harness.tasks.specs import ModelSpec
from jaxcross.harness.workers.child import stage

if TYPE_CHECKING:
    from jaxcross.harness.checkpoints.restore import Restored

_MODEL_FILE = "model.pickle"
_WEIGHTS_FILE = "weights.pickle"
_FACTS_FILE = "facts.pickle"


@functools.cache
def initial_settings() -> dict[str, Any]:
    """JAX's settings before any model was built. A worker calls this as it starts."""
    return settings.current()


def build_model(spec: ModelSpec) -> tuple[Flat, Restored | None]:
    """Calls the example's function, and restores its checkpoint."""
    _load.cache_clear()  # Its settings, and the globals that it reads, may change now.
    settings.apply(initial_settings())
    loading.enter_home(spec.sources, spec.example)
    loading.seed_globals()
    with contextlib.chdir(loading.load(spec.sources).directory):
        harness = examples()[spec.example].build()
    if not spec.checkpoint:
        return flatten(harness), None
    from jaxcross.harness.checkpoints.restore import restore

    stage("restoring the checkpoint")
    restored = restore(harness.variables, spec.checkpoint, spec.checkpoint_key)
    return flatten(replace(harness, variables=restored.variables)), restored


def traces_of(model: Flat, spec: ModelSpec) -> list[Any] | None:
    """At the example's shapes. None for a built-in model, and for one that cannot be traced."""
    try:
        return None if _is_built_in(spec) else example_traces(model)
    except Exception:  # Tracing the row will say what is wrong.
        return None


def save_model(model: Flat, spec: ModelSpec, traces: list[Any] | None) -> None:
    """Keeps a model for every worker: whole if it can be pickled, and else its weights."""
    facts = (settings.current(), _digest(traces))
    (spec.folder / _FACTS_FILE).write_bytes(pickle.dumps(facts))
    try:
        store.save(model.harness, spec.folder / _MODEL_FILE)
        store.load(spec.folder / _MODEL_FILE)
    except OSError:
        raise
    except Exception:
        print("Each worker builds this model again, since it cannot be pickled:")
        traceback.print_exc(limit=-1)
        (spec.folder / _MODEL_FILE).unlink(missing_ok=True)
        store.save(model.weights, spec.folder / _WEIGHTS_FILE)


def load_any(spec: ModelSpec) -> Flat:
    """The model that `save_model` kept, with its JAX settings in force."""
    model = _load(replace(spec, entry=None))
    return model.entries[spec.entry] if spec.entry and isinstance(model, FlatStateful) else model


def load_model(spec: ModelSpec) -> FlatModel:
    """Likewise, where it is known to have no state or to be one entry point."""
    model = load_any(spec)
    assert isinstance(model, FlatModel)
    return model


@functools.lru_cache(maxsize=1)
def _load(spec: ModelSpec) -> Flat:
    _load.cache_clear()  # Even if this fails, the last model's settings are gone.
    its_settings, digest = pickle.loads((spec.folder / _FACTS_FILE).read_bytes())
    settings.apply(its_settings)
    if (spec.folder / _MODEL_FILE).exists():
        loading.enter_home(spec.sources, spec.example)
        copy = flatten(store.load(spec.folder / _MODEL_FILE))
        if _is_built_in(spec) or (digest and _digest(traces_of(copy, spec)) == digest):
            return copy
        weights = copy.weights
    else:
        weights = store.load(spec.folder / _WEIGHTS_FILE)
    return replace(build_model(spec)[0], weights=weights)


def _is_built_in(spec: ModelSpec) -> bool:
    """The zoo's functions touch no globals, which saves tracing its models once more."""
    return isinstance(examples()[spec.example].builder, str)


def _digest(traces: list[Any] | None) -> str | None:
    digests = [fingerprint(traced).digest for traced in traces or ()]
    return " ".join(map(str, digests)) if digests and all(digests) else None
