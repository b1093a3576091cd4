"""A worker's side of a run from Python: it gets a model that is shown to be the caller's.

A pickled copy can differ from its original. It has none of what the caller did to a library's
globals, and Keras rebuilds a model from its config. So the copy is compared with the caller's own
traces and arrays. If it differs, the worker uses a stand-in, whose functions the caller traces.
"""

from __future__ import annotations

import functools
import tempfile
import traceback
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

import jax

from jaxcross.converters import jax_compat
from jaxcross.converters.base import Arrays
from jaxcross.harness.api.caller import Caller, answer
from jaxcross.harness.errors import UnusableModelError, UsageError
from jaxcross.harness.models import behaviour, settings, store
from jaxcross.harness.models.entries import Model
from jaxcross.harness.models.example import Example, Harness
from jaxcross.harness.models.language_model import LanguageModel
from jaxcross.harness.models.libraries import PARAMETERS, entry_parameters, input_parameters
from jaxcross.harness.models.model import ModelHarness
from jaxcross.harness.models.structure import digest_arrays
from jaxcross.harness.tracebacks import summarize
from jaxcross.harness.workers.child import MainProcessError, ask

_Answer = TypeVar("_Answer")
# The large constants of the traces that are alive, by digest. Each trace brings them all again.
_constants: weakref.WeakValueDictionary[str, Any] = weakref.WeakValueDictionary()


def callers_model(folder: Path, example: Example) -> Harness:
    """The model of the `Caller` that is offered under this folder.

    The worker's copy is built and traced first, so that a crash or a hang ends the worker alone.
    """
    initial, failures = settings.current(), []
    for by_value in (True, False):
        for receive in (_copy, _stand_in):
            settings.apply(initial)
            try:
                if harness := receive(folder, example, by_value):
                    return harness
            except UnusableModelError:
                raise
            except Exception as error:  # Another way may yet work.
                traceback.print_exc()
                failures.append(error)
    cause = failures[-1] if isinstance(failures[-1], MainProcessError) else summarize(failures[-1])
    raise UsageError(
        f"The model cannot be sent to a worker process. {cause}\nIts variables, inputs, `sample`, "
        "metric and scenario must be picklable, with no open file or lock among them. "
        "Or pass a function that builds the harness."
    )


def _ask(folder: Path, method: Callable[..., _Answer], *arguments: Any) -> _Answer:
    found: _Answer = ask(functools.partial(answer, folder, method, *arguments))
    return found


def _received(path: Path, share: Callable[[Any], Any] | None = None) -> Any:
    """Loads an answer and deletes its files. Arrays that are mapped from them stay valid."""
    try:
        return store.load(path, share)
    finally:
        store.delete(path)


def _copy(folder: Path, example: Example, by_value: bool) -> Harness | None:
    """A pickled copy, if it computes what the caller's model does."""
    given = _received(_ask(folder, Caller.copy, by_value))
    harness: Harness = replace(example, builder=given).build() if callable(given) else given
    model = Model.of(harness)
    own = behaviour.behaviour_of(model, example.rows())
    if own != _ask(folder, Caller.behaviour) or (
        own.is_opaque and _difference(_ask(folder, Caller.outputs), model)
    ):
        print("The pickled copy of the model differs from the caller's.")
        return None
    return harness


def _stand_in(folder: Path, example: Example, by_value: bool) -> Harness:
    """The caller's harness, with functions that repeat the caller's traces."""
    try:
        settings.apply(_ask(folder, Caller.settings))
        expected = _ask(folder, Caller.outputs)
    except MainProcessError as error:  # The caller itself cannot build or run its model.
        raise UnusableModelError(str(error)) from error
    harness: Harness = _received(_ask(folder, _with_traced_functions, by_value))
    print("The caller traces the model for this run.")
    if difference := _difference(expected, Model.of(harness)):
        raise UnusableModelError(
            "JAX does not agree with itself on this model, so no converter can. Look for random "
            f"numbers or state that are not among its variables or inputs. {difference}"
        )
    return harness


def _difference(expected: Sequence[Arrays], model: Model) -> str | None:
    return behaviour.output_difference(expected, behaviour.example_outputs(model))


def _with_traced_functions(caller: Caller, by_value: bool) -> Path:
    """Pickles a stand-in. This runs in the caller."""
    harness = caller.harness

    def traced(entry: str | None, parameters: list[str]) -> Callable[..., Any]:
        function = functools.partial(_TracedByCaller(caller.folder, entry, by_value))
        setattr(function, PARAMETERS, parameters)
        return function

    if isinstance(harness, ModelHarness | LanguageModel):
        harness = replace(harness, apply=traced(None, input_parameters(harness.apply)))
    else:
        entries = {
            name: replace(point, fn=traced(name, entry_parameters(point.fn)))
            for name, point in harness.entries.items()
        }
        harness = replace(harness, entries=entries)
    return caller.pickled(harness, by_value)


@dataclass(frozen=True)
class _TracedByCaller:
    """Stands for `apply`, or an entry point. Each call is traced anew, as the model's would be."""

    folder: Path
    entry: str | None
    by_value: bool

    def __call__(self, *arguments: Any) -> Any:
        leaves = jax.tree.leaves(list(arguments))
        arrays = [leaf for leaf in leaves if isinstance(leaf, jax.Array)]
        types = [jax.typeof(leaf) if isinstance(leaf, jax.Array) else None for leaf in leaves]
        with tempfile.TemporaryDirectory() as scratch:
            request = Path(scratch, "request.pickle")
            store.save(types, request, with_jaxprs=True)
            path = _ask(self.folder, Caller.trace, self.entry, request, self.by_value)
        shapes = [array.shape for array in arrays]
        with jax_compat.dimensions_like(shapes), jax.ensure_compile_time_eval():
            traced, result = _received(path, _shared)
        outputs = jax_compat.as_function(traced)(*arrays)
        return jax.tree.unflatten(jax.tree.structure(result), outputs)


def _shared(array: Any) -> Any:
    return _constants.setdefault(f"{type(array)} {digest_arrays([array])}", array)
