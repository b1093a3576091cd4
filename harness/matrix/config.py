"""What a run is asked to do."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from jaxcross.harness.catalog.sources import Sources
from jaxcross.harness.errors import UsageError
from jaxcross.harness.tasks.specs import SearchSpec


@dataclass(frozen=True)
class Setting:
    """A value for one option of a column.

    Attributes:
        value: Of the option's own type, or text from the command line. The plan checks it against
            the option, which for a plugin is known only once a worker has loaded it.
    """

    column: str
    key: str
    value: object

    @staticmethod
    def named(name: str, value: object) -> Setting:
        """The setting of the option that the user calls `NAME.KEY`."""
        column, dot, key = name.strip().rpartition(".")
        if not dot:
            raise UsageError(f"The option {name!r} is not NAME.KEY, such as tfjs.backend.")
        return Setting(column, key, value)


@dataclass(frozen=True)
class Config:
    """The settings of one run. Each is the flag of the same name; `run --help` describes them.

    Attributes:
        examples: Names and globs, which may each be a list with commas. None for the default.
        converters: In the same form as `examples`.
        jobs: None for as many as the machine has room for.
        memory_limit: Bytes. None for a share of the machine's.
        cache_dir: None to use no cache.
        shard: The shard's index, from 1, and the number of shards.
        compare: If false, cells are converted and not run.
        search: If set, each cell first searches for its recipe.
        command: The words that run the same models again, for the report.
    """

    sources: Sources = field(default_factory=Sources)
    examples: Sequence[str] | None = None
    example_prefix: str = ""
    converters: Sequence[str] | None = None
    converter_options: tuple[Setting, ...] = ()
    checkpoint: str | None = None
    checkpoint_step: str = "latest"
    checkpoint_key: str | None = None
    inputs: str | None = None
    seed: int = 0
    trials: int = 3
    timeout: float = 300.0
    jobs: int | None = None
    threads: int = 1
    memory_limit: int | None = None
    fail_fast: bool = False
    keep_artifacts: bool = False
    benchmark: bool = False
    cache_dir: Path | None = None
    cache_size: int = 256 << 20
    shard: tuple[int, int] | None = None
    scheduler: str | None = None
    compare: bool = True
    search: SearchSpec | None = None
    command: tuple[str, ...] = ("jaxcross",)
