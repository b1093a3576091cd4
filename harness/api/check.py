"""`check` and `assert_converts`."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeAlias

from jaxcross.converters.base import Converter
from jaxcross.converters.registry import is_built_in, is_free, plugins
from jaxcross.harness.api.checked import Checked
from jaxcross.harness.api.data import Data, location_of
from jaxcross.harness.api.shipping import shipped
from jaxcross.harness.catalog.registry import validate
from jaxcross.harness.errors import UsageError
from jaxcross.harness.matrix import destination
from jaxcross.harness.matrix.config import Config, Setting
from jaxcross.harness.matrix.ledger import Progress
from jaxcross.harness.matrix.run import MatrixRun, open_run
from jaxcross.harness.models.example import Example, Harness
from jaxcross.harness.workers.interpreter import WORKER_VARIABLE
from jaxcross.harness.workers.scratch import scratch_folder
from jaxcross.reports import speed, words
from jaxcross.reports.results import CellResult, Results

Converters: TypeAlias = str | type[Converter] | Sequence[str | type[Converter]] | None
Location: TypeAlias = str | os.PathLike[str]


def check(
    harness: Harness | Callable[[], Harness],
    converters: Converters = None,
    *,
    name: str = "model",
    polymorphic_shapes: Sequence[Sequence[Any]] = (),
    converter_options: Mapping[str, object] | None = None,
    checkpoint: Location | None = None,
    checkpoint_step: int | float | str = "latest",
    checkpoint_key: str | None = None,
    inputs: Data | None = None,
    seed: int = Config.seed,
    trials: int = Config.trials,
    timeout: float = Config.timeout,
    jobs: int | None = None,
    benchmark: bool = False,
    output_dir: Location | None = None,
    keep_artifacts: bool = False,
) -> Checked:
    """Converts a model, runs it in each runtime and compares it with JAX, in worker processes.

    Example:
        results = jaxcross.check(harness, converters=["onnx", "tfjs"])
        results.to_dataframe()

    Args:
        harness: The model, or a function that builds it.
        converters: Names, or subclasses of `Converter`. Without it, the default ones.
        name: The row's name.
        polymorphic_shapes: Variants, as for `example`.
        converter_options: Such as `{"tfjs.backend": "cpu"}`.
        inputs: Real batches: a file as for `--inputs`, or its arrays in memory.
        output_dir: Where to write the report and the logs. Without it nothing is written.

    The other arguments are the command's flags of the same name.

    Raises:
        UsageError: An argument is wrong. A failing cell is no error.
    """
    if not (isinstance(harness, Harness) or callable(harness)):
        raise UsageError(f"check takes a jaxcross.ModelHarness, not {type(harness).__name__}.")
    if keep_artifacts and output_dir is None:
        raise UsageError("`keep_artifacts` needs an `output_dir` to keep them in.")
    if output_dir is not None:
        destination.check_output_dir(os.fspath(output_dir))
    validate(name, polymorphic_shapes)
    names, classes = _converters(converters)
    config = Config(
        examples=tuple(row.name for row in Example(name, "", polymorphic_shapes).rows()),
        converters=names,
        converter_options=tuple(Setting.named(*item) for item in (converter_options or {}).items()),
        checkpoint=None if checkpoint is None else os.fspath(checkpoint),
        checkpoint_step=str(checkpoint_step),
        checkpoint_key=checkpoint_key,
        seed=seed,
        trials=trials,
        timeout=timeout,
        jobs=jobs,
        keep_artifacts=keep_artifacts,
        benchmark=benchmark,
    )
    with (
        location_of(inputs, "inputs") as location,
        open_callers_run(
            replace(config, inputs=location), name, harness, polymorphic_shapes, classes
        ) as run,
    ):
        run.execute()
        results = write_results(run.results(), run.ledger.files, output_dir)
    return Checked(**vars(results))


@contextlib.contextmanager
def open_callers_run(
    config: Config,
    name: str,
    harness: Harness | Callable[[], Harness],
    variants: Sequence[Sequence[Any]],
    classes: Mapping[str, type[Converter]],
) -> Iterator[MatrixRun]:
    """Plans a run whose workers have the caller's model and converters."""
    if WORKER_VARIABLE in os.environ:
        raise UsageError(
            "jaxcross was called while a worker imported the model's module. "
            'Put the call under `if __name__ == "__main__":`.'
        )
    if config.trials < 1 or not config.timeout > 0 or (config.jobs is not None and config.jobs < 1):
        raise UsageError("`trials`, `timeout` and `jobs` must be above 0.")
    with (
        scratch_folder() as folder,
        shipped(name, harness, variants, classes, folder) as sources,
        open_run(replace(config, sources=sources), _Announcements()) as run,
    ):
        yield run
        for cell in run.ledger.cells.values():
            for note in speed.notes(cell):
                print(f"{words.place(cell.example, cell.converter)}: {note}", file=sys.stderr)


def assert_converts(
    harness: Harness | Callable[[], Harness],
    converters: Converters = None,
    *,
    fail_on_caveat: bool = False,
    **settings: Any,
) -> Checked:
    """Runs `check`, and raises an AssertionError unless every cell is `pass` or `converted`.

    Example:
        def test_model_ships():
            jaxcross.assert_converts(harness, converters=["litert"])

    Args:
        fail_on_caveat: Whether a cell that passes with a caveat fails too.
    """
    __tracebackhide__ = True  # For pytest.
    results = check(harness, converters, **settings)
    if not results.cells:
        raise AssertionError(f"{words.NO_CELLS} `jaxcross doctor` shows what is not installed.")
    if failures := [*results.failures, *(results.with_caveats if fail_on_caveat else ())]:
        head = f"{len(failures)} of {len(results.cells)} cells failed."
        raise AssertionError("\n\n".join([head, *map(describe_verdict, failures)]))
    return results


def describe_verdict(cell: CellResult) -> str:
    """A cell's verdict, with its message or its caveats."""
    head = f"{cell.example} with {cell.converter}: {cell.status}{words.caveat_remark(cell)}"
    return "\n".join([head, *(words.caveat_lines(cell) or [cell.message])])


class _Announcements(Progress):
    def say(self, text: str) -> None:
        print(text, file=sys.stderr)


def _converters(
    wanted: Converters,
) -> tuple[tuple[str, ...] | None, dict[str, type[Converter]]]:
    """The names to select, and the caller's own classes by name."""
    classes = plugins()
    if wanted is None:
        return None, classes
    names = []
    for item in [wanted] if isinstance(wanted, str | type) else wanted:
        if isinstance(item, type) and issubclass(item, Converter):
            name = next((name for name, cls in classes.items() if cls is item), item.__name__)
            if classes.setdefault(name, item) is not item or (
                is_built_in(name) and not is_free(name)
            ):
                raise UsageError(
                    f"Two converters are named {name!r}. Rename the class, or give it a name "
                    'with @jaxcross.converter("name").'
                )
        elif isinstance(item, str):
            name = item
        else:
            raise UsageError(f"A converter is a name or a subclass of Converter, not {item!r}.")
        names.append(name)
    return tuple(names), classes


def write_results(results: Results, files: Path, output_dir: Location | None) -> Results:
    """Writes the report into `output_dir`, if there is one. Returns the results as they stand."""
    if output_dir is None:
        return replace(results, cells=tuple(replace(cell, log=None) for cell in results.cells))
    return destination.deliver(
        results, [destination.run_part(results, files)], os.fspath(output_dir)
    )
