"""Building a model once, and giving the same model to every other worker.

A pickle leaves out whatever the model's function did to globals. So a worker checks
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
from jaxcross.harness.models.entries import Model
from jaxcross.harness.models.example import Harness
from jaxcross.harness.models.fingerprint import fingerprint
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


def build_harness(spec: ModelSpec) -> Harness:
    """Calls the example's function."""
    load_model.cache_clear()  # Building may change the last model's settings and globals.
    settings.apply(initial_settings())
    loading.enter_home(spec.sources, spec.example)
    loading.seed_globals()
    with contextlib.chdir(loading.load(spec.sources).directory):
        return examples()[spec.example].build()


def build_model(spec: ModelSpec) -> tuple[Model, Restored | None]:
    """Calls the example's function, and restores its checkpoint."""
    harness = build_harness(spec)
    if not spec.checkpoint:
        return Model.of(harness), None
    from jaxcross.harness.checkpoints.restore import restore

    stage("restoring the checkpoint")
    restored = restore(harness.variables, spec.checkpoint, spec.checkpoint_key)
    return Model.of(replace(harness, variables=restored.variables)), restored


def traces_of(model: Model, spec: ModelSpec) -> list[Any] | None:
    """The model's jaxprs at the example's shapes. None if it is built in, or cannot be traced."""
    try:
        return None if _is_built_in(spec) else model.example_traces()
    except Exception:  # Tracing the row will say what is wrong.
        return None


def save_model(model: Model, spec: ModelSpec, traces: list[Any] | None) -> None:
    """Keeps a model for every worker: whole if it can be pickled, and else its weights."""
    facts, is_whole = (settings.current(), _digest(traces)), True
    try:
        store.save(model.given, spec.folder / _MODEL_FILE)
        store.load(spec.folder / _MODEL_FILE)
    except OSError:
        raise
    except Exception:
        print("Each worker builds this model again, since it cannot be pickled:")
        traceback.print_exc(limit=-1)
        is_whole = False
        store.save(model.weights, spec.folder / _WEIGHTS_FILE)
    (spec.folder / _FACTS_FILE).write_bytes(pickle.dumps((*facts, is_whole)))


@functools.lru_cache(maxsize=1)
def load_model(spec: ModelSpec) -> Model:
    """The model that `save_model` kept, with its JAX settings in force."""
    load_model.cache_clear()  # Even if this fails, the last model's settings are gone.
    its_settings, digest, is_whole = pickle.loads((spec.folder / _FACTS_FILE).read_bytes())
    settings.apply(its_settings)
    if is_whole:
        loading.enter_home(spec.sources, spec.example)
        copy = Model.of(store.load(spec.folder / _MODEL_FILE))
        if _is_built_in(spec) or (digest and _digest(traces_of(copy, spec)) == digest):
            return copy
        weights = copy.weights
    else:
        weights = store.load(spec.folder / _WEIGHTS_FILE)
    return build_model(spec)[0].with_weights(weights)


def _is_built_in(spec: ModelSpec) -> bool:
    """The zoo's functions touch no globals, which saves tracing its models once more."""
    return isinstance(examples()[spec.example].builder, str)


def _digest(traces: list[Any] | None) -> str | None:
    digests = [fingerprint(traced).digest for traced in traces or ()]
    return " ".join(map(str, digests)) if digests and all(digests) else None
