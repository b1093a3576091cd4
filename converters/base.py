"""The interface between the harness and a converter."""

from __future__ import annotations

import abc
import inspect
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Protocol, TypeAlias, runtime_checkable

from jaxcross.converters.backends import Backend, versions_of
from jaxcross.converters.options import Option
from jaxcross.converters.program import Program
from jaxcross.converters.shared_files import SharedFiles, Write

if TYPE_CHECKING:
    from numpy.typing import NDArray

Arrays: TypeAlias = "list[NDArray[Any]]"
Runner: TypeAlias = "Callable[[Arrays], Sequence[Any]]"

# The share of a lossy file's classes or tokens that must be JAX's, unless its column says another.
MIN_AGREEMENT = 0.9


class NoRuntimeError(Exception):
    """Raised by `load` when the artifact is sound but no runtime here can run it.

    The cell is then `converted`, with this message.
    """


@runtime_checkable
class SelfTimed(Protocol):
    """A runner in another process, which times its calls there to leave out the transport."""

    def time_calls(self, inputs: Arrays, count: int) -> list[float]:
        """Runs the model `count` times and returns the seconds that each call took."""


class Converter(abc.ABC):
    """Converts a program to files, and runs those files in their runtime.

    Each cell gets a new instance, in a worker. The class's docstring describes the column in
    the report. Import back ends inside the methods, so that listing converters stays quick.

    Example:
        @jaxcross.converter("exported")
        class Exported(jaxcross.Converter):
            def convert(self, program, artifact_dir):
                exported = jax.export.export(jax.jit(program.fn))(*program.input_specs)
                (artifact_dir / "model.bin").write_bytes(exported.serialize())

            def load(self, artifact_dir):
                exported = jax.export.deserialize((artifact_dir / "model.bin").read_bytes())
                return lambda inputs: exported.call(*inputs)

    Attributes:
        requires: The libraries to import before the first cell.
        default: Whether the column runs when `--converters` is not given.
        compare_numerics: If false, nothing is loaded and the best status is `converted`.
        min_snr_db: Set by a lossy converter: the signal-to-noise ratio that it must reach.
        patches_jax: Whether a built-in converter needs workers of its own. Plugins always
            get their own.
        package_template: What `jaxcross package` writes around the artifact: the name of a
            built-in template, or the path of a folder of Jinja2 templates.
        shared_file: Built-in columns with the same label start from the same file.
        shared_files: The folder in which such columns share that file. The harness sets it.
        threads: How many threads the runtime may use. The harness sets it, before `start`.
            After the trials it calls `close`, raises this, and calls `load` once more.
        takes_threads: If false, `load` has no use for `threads`, and the trial that is repeated
            runs on the model as it was first loaded.
        borrowed_seconds: The time of another cell's work that `convert` reused. It is added to
            this cell's conversion time.
    """

    requires: Sequence[Backend] = ()
    default: ClassVar[bool] = True
    compare_numerics: bool = True
    min_snr_db: Option[float] | float | None = None
    patches_jax: ClassVar[bool] = False
    package_template: ClassVar[str | Path | None] = None
    shared_file: str | None = None
    takes_threads: bool = True
    shared_files: SharedFiles | None = None
    threads: int = 1
    borrowed_seconds: float = 0.0
    notes: tuple[str, ...] = ()

    @abc.abstractmethod
    def convert(self, program: Program, artifact_dir: Path) -> None:
        """Writes the files that would ship, and no others, into an empty folder."""

    def load(self, artifact_dir: Path) -> Runner:
        """Loads the files and returns a function from a list of arrays to a list of arrays."""
        raise NoRuntimeError(f"{type(self).__name__} has no load method, so nothing was run.")

    def start(self) -> None:
        """Readies the back end, once in each worker and outside any cell's time limit.

        Raises:
            UnavailableError: The back end is missing or broken.
        """
        for backend in self.requires:
            backend.load()

    def close(self) -> None:  # noqa: B027 (optional, so not abstract)
        """Frees the loaded model. Called before a second `load`, and at the end of every cell."""

    def note(self, text: str) -> None:
        """Adds a remark to this cell's result, such as which device ran it."""
        if text not in self.notes:
            self.notes = (*self.notes, text)

    def write_once(self, settings: object, write: Write, folder: Path) -> None:
        """Calls `write(folder)`, which returns notes, or reuses another column's equal files."""
        notes, spared = (
            self.shared_files.fetch((self.shared_file, settings), write, folder)
            if self.shared_files
            else (write(folder), 0)
        )
        self.borrowed_seconds = max(0.0, spared)
        for text in notes:
            self.note(text)

    def summarize(self, error: BaseException) -> str | None:
        """Cuts one of this back end's errors down to its cause. None leaves it to the harness."""
        return None

    @classmethod
    def missing(cls) -> str | None:
        """Returns why this converter cannot run here, with the remedy. Must be quick."""
        reasons = [reason for backend in cls.requires if (reason := backend.missing())]
        return "\n".join(reasons) or None

    @classmethod
    def versions(cls) -> dict[str, str]:
        """Returns the versions of this converter's libraries and tools, by name."""
        return versions_of(cls.requires)

    @classmethod
    def announcement(cls) -> str | None:
        """Returns a message for the user if `start` is about to download or install anything."""
        return None

    @classmethod
    def options(cls) -> dict[str, Option[Any]]:
        """Returns the class attributes that are an `Option`, by name."""
        return dict(inspect.getmembers(cls, lambda member: isinstance(member, Option)))
