"""The flags that say what to run and how, and the `Config` that they make."""

from __future__ import annotations

import math
import os
import re
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from absl import flags

from jaxcross.converters.cache_folder import default_cache_dir
from jaxcross.harness.catalog.sources import HarnessFile, Sources
from jaxcross.harness.cli.arguments import Arguments, program, size_in_bytes
from jaxcross.harness.errors import UsageError
from jaxcross.harness.matrix.config import Config, Setting

if TYPE_CHECKING:
    from jaxcross.reports.ci.executor import ExecutorInput

# The flags that a cell's verdict depends on, which the command that reruns it must repeat.
_DECISIVE = (
    *("harness_file", "converter_option", "checkpoint", "checkpoint_from_step", "checkpoint_key"),
    *("inputs", "seed", "trials", "timeout", "memory_limit", "threads"),
)


def define_sources(values: flags.FlagValues) -> None:
    """Defines `--harness_file`."""
    flags.DEFINE_multi_string(
        "harness_file",
        [],
        "FILE.py[:FUNCTION]: Loads your examples and converters. With no filter, only your "
        "examples run. FUNCTION is an undecorated one that returns a ModelHarness. Repeatable.",
        values,
    )


def define_selection(values: flags.FlagValues) -> None:
    """Defines the flags that choose rows and columns."""
    flags.DEFINE_multi_string("examples", None, "A,B: The rows, by name or glob.", values)
    flags.DEFINE_string("example_prefix", "", "PREFIX: Only rows that start with it.", values)
    flags.DEFINE_multi_string(
        "converters",
        None,
        "A,B: The columns, in this order. Without it, the default ones that are installed.",
        values,
    )
    define_sources(values)


def define_checking(values: flags.FlagValues) -> None:
    """Defines the flags of every command that checks cells."""
    define_selection(values)
    flags.DEFINE_multi_string(
        "converter_option", [], "NAME.KEY=VALUE: Sets a converter's option. Repeatable.", values
    )
    for name, default, text in (
        (
            "checkpoint",
            None,
            "PATH: Trained weights: a file, a step's or a run's folder, RUN/PREFIX*, or a URL.",
        ),
        ("checkpoint_step", Config.checkpoint_step, "N|latest|all: `all` gives a row per step."),
        ("checkpoint_key", None, "KEY: Where the weights stand inside the checkpoint."),
        ("checkpoint_from_step", None, "FILE:NAME: Takes the checkpoint from a step's output."),
        ("inputs", None, "FILE: Real batches, as .npz or .npy, for trials and calibration."),
        ("memory_limit", None, "SIZE: For each worker, such as 4G. Default: a share of memory."),
    ):
        flags.DEFINE_string(name, default, text, values)
    for name, number, least, text in (
        ("seed", Config.seed, None, "N: Seeds the trials."),
        (
            "trials",
            Config.trials,
            1,
            "N: Sets of inputs for each row. At least 3 if it is symbolic, 6 if it takes integers.",
        ),
        ("jobs", None, 1, "N: Workers. Default: one for each core, as far as memory goes."),
        ("threads", Config.threads, 1, "N: Threads for each runtime."),
    ):
        flags.DEFINE_integer(name, number, text, lower_bound=least, flag_values=values)
    flags.DEFINE_float(
        "timeout",
        Config.timeout,
        "SECONDS: For each cell, or each call on an emulated device. A worker's start-up is not "
        "counted.",
        flag_values=values,
    )


def define_run(values: flags.FlagValues) -> None:
    """Defines the flags that only `run` and `explain` have."""
    for name, default, text in (
        ("fail_fast", False, "Stop at the first failing cell, and exit 1."),
        ("keep_artifacts", False, "Keep the converted files, under artifacts/ in the output."),
        ("benchmark", False, "Time each cell that passes, and JAX."),
        ("cache", True, "Reuse the result of a cell if nothing that decides it has changed."),
    ):
        flags.DEFINE_bool(name, default, text, values)
    for name, text in (
        ("cache_dir", "FOLDER: Default: jaxcross's folder in your cache folder."),
        ("cache_size", f"SIZE: The cap on cached results. Default: {Config.cache_size >> 20}M."),
        ("shard", "I/N: Run the I-th of N even shares of the rows, I from 1."),
        ("scheduler", "ADDRESS: Run the cells on the Dask cluster there."),
    ):
        flags.DEFINE_string(name, None, text, values)


def sources_of(arguments: Arguments) -> Sources:
    """Returns the harness files that `--harness_file` names."""
    return Sources(tuple(dict.fromkeys(map(HarnessFile.parse, arguments.flags.harness_file))))


def checking_config(arguments: Arguments) -> Config:
    """The configuration that the flags of `define_checking` make. It uses no cache."""
    arguments.refuse_files()
    given = arguments.flags
    if not 0 < given.timeout < math.inf:
        raise UsageError(f"--timeout={given.timeout:g} must be a number of seconds above 0.")
    limit = given.memory_limit
    return Config(
        sources=sources_of(arguments),
        examples=given.examples,
        example_prefix=given.example_prefix,
        converters=getattr(given, "converters", None),
        converter_options=tuple(map(_setting, given.converter_option)),
        checkpoint=_checkpoint(arguments),
        checkpoint_step=given.checkpoint_step.strip().lower(),
        checkpoint_key=given.checkpoint_key,
        inputs=given.inputs,
        seed=given.seed,
        trials=given.trials,
        timeout=given.timeout,
        jobs=given.jobs,
        threads=given.threads,
        memory_limit=None if limit is None else size_in_bytes("memory_limit", limit),
        command=(*program(), *arguments.given(_DECISIVE)),
    )


def run_config(arguments: Arguments) -> Config:
    """The configuration that the flags of `define_checking` and `define_run` make."""
    given = arguments.flags
    cache_dir = Path(os.path.expanduser(given.cache_dir or default_cache_dir())).absolute()
    size = given.cache_size
    config, declared = checking_config(arguments), executor_input_of(arguments)
    if declared and declared.checkpoint and config.checkpoint is None:
        command = (*config.command, f"--checkpoint={declared.checkpoint}")
        config = replace(config, checkpoint=declared.checkpoint, command=command)
    return replace(
        config,
        fail_fast=given.fail_fast,
        keep_artifacts=given.keep_artifacts or bool(declared and "models" in declared.artifacts),
        benchmark=given.benchmark,
        cache_dir=cache_dir if given.cache else None,
        cache_size=Config.cache_size if size is None else size_in_bytes("cache_size", size),
        shard=None if given.shard is None else _shard(given.shard),
        scheduler=given.scheduler,
    )


def executor_input_of(arguments: Arguments) -> ExecutorInput | None:
    """What `--executor_input` holds, if the command has that flag and it is given."""
    given: str | None = getattr(arguments.flags, "executor_input", None)
    if given is None:
        return None
    if not given.strip():
        raise UsageError("--executor_input is empty. Give it {{$}}, or leave the flag out.")
    from jaxcross.reports.ci.executor import read_executor_input

    return read_executor_input(given)


def _setting(text: str) -> Setting:
    name, equals, value = text.partition("=")
    if not equals or "." not in name:
        raise UsageError(
            f"--converter_option={text} is not NAME.KEY=VALUE, such as tfjs.backend=cpu."
        )
    return Setting.named(name, value)


def _checkpoint(arguments: Arguments) -> str | None:
    given = arguments.flags
    if given.checkpoint_from_step is None:
        checkpoint: str | None = given.checkpoint
        if checkpoint is not None and not checkpoint.strip():
            raise UsageError("--checkpoint is empty. Give a path, or leave the flag out.")
        return checkpoint
    if given.checkpoint is not None:
        raise UsageError("Give --checkpoint or --checkpoint_from_step, not both.")
    from jaxcross.reports.ci.step import read_checkpoint_location

    return read_checkpoint_location(given.checkpoint_from_step)


def _shard(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"\s*(\d{1,9})\s*/\s*(\d{1,9})\s*", text)
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise UsageError(f"--shard={text} is not I/N with I from 1 to N, such as --shard=1/4.")
    return int(match[1]), int(match[2])
