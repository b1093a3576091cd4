"""Parsing one command's flags, and its help."""

from __future__ import annotations

import difflib
import os
import re
import shutil
import textwrap
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from absl import flags

from jaxcross.harness.cli import flag_files
from jaxcross.harness.errors import UsageError

_UNITS = {"k": 1 << 10, "m": 1 << 20, "g": 1 << 30, "t": 1 << 40}


@dataclass(frozen=True)
class Arguments:
    """A parsed command line.

    Attributes:
        flags: Has an attribute for each of the command's flags.
        files: The arguments that are no flags.
        words: All that followed the command, as it was given.
    """

    command: str
    flags: flags.FlagValues
    files: Sequence[str]
    words: Sequence[str]

    def refuse_files(self) -> None:
        """Raises a UsageError for any argument that is no flag."""
        if self.files:
            raise UsageError(
                f"`jaxcross {self.command}` takes flags only, not {self.files[0]!r}. A flag is "
                "written --name=VALUE, in quotes if it holds spaces or brackets."
            )

    def given(self, names: Sequence[str]) -> list[str]:
        """The flags among `names` that the user gave, as command-line words."""
        present = [(name, self.flags[name].value) for name in names if self.flags[name].present]
        return [
            f"--{name}={item}"
            for name, value in present
            for item in (value if isinstance(value, list) else [value])
        ]


def program() -> tuple[str, ...]:
    """The words that start jaxcross in the way that it was started."""
    under_bazel = "BUILD_WORKSPACE_DIRECTORY" in os.environ
    return ("bazel", "run", "//harness:main", "--") if under_bazel else ("jaxcross",)


def parse(
    command: str, define: Callable[[flags.FlagValues], None], words: Sequence[str]
) -> Arguments:
    """Parses the words after the command."""
    values = flags.FlagValues()
    define(values)
    _refuse_joined_flags(words, values)
    try:
        files = values([command, *flag_files.expand(words)])[1:]
    except flags.UnrecognizedFlagError as error:
        near = difflib.get_close_matches(error.flagname, list(values), n=1)
        guess = f"Did you mean --{near[0]}? " if near else ""
        raise UsageError(
            f"`jaxcross {command}` has no flag --{error.flagname}. {guess}"
            f"See `jaxcross {command} --help`."
        ) from error
    except flags.Error as error:
        raise UsageError(f"{error}. See `jaxcross {command} --help`.") from error
    return Arguments(command, values, files, words)


def _refuse_joined_flags(words: Sequence[str], values: flags.FlagValues) -> None:
    """Refuses several flags in one pair of quotes, which would read as one flag's value."""
    for word in words:
        for name in re.findall(r"\s--(\w+)(?=$|[\s=])", word):
            if name in values or name.removeprefix("no") in values:
                raise UsageError(
                    f"{word!r} is one word, so --{name} would not count as a flag. "
                    "Put quotes around each flag on its own."
                )


def flags_help(define: Callable[[flags.FlagValues], None]) -> str:
    """Describes a command's flags, in the order of their definition."""
    values = flags.FlagValues()
    define(values)
    width = min(shutil.get_terminal_size().columns, 100)
    lines = []
    for flag in (values[name] for name in values):
        text = flag.help.split(";\n")[0]  # absl appends a sentence to the help of lists.
        # A help text may start with the form of the value, as in "FILE: what it is."
        form = re.match(r"([A-Z][^ ]*): (.*)", text, re.DOTALL)
        if flag.boolean:
            lines.append(f"  --{'[no]' if flag.default else ''}{flag.name}")
        else:
            lines.append(f"  --{flag.name}={form[1] if form else 'VALUE'}")
        text = form[2] if form else text
        if flag.default not in (None, "", [], False) or (flag.default == 0 and not flag.boolean):
            text += f" Default: {str(flag.default).lower().removesuffix('.0')}."
        lines += textwrap.wrap(text, width, initial_indent=" " * 6, subsequent_indent=" " * 6)
    return "\n".join(lines)


def size_in_bytes(flag: str, text: str) -> int:
    """Reads a size such as `512M`, `1.5GB` or `4GiB`. Each unit is 1024 of the one before."""
    match = re.fullmatch(
        r"\s*(\d{1,15}(?:\.\d*)?|\.\d+)\s*([kmgt])(?:i?b)?\s*", text, re.IGNORECASE
    )
    if not match or not float(match[1]):
        raise UsageError(f"--{flag}={text} is no size. Give a number and a unit: 512M or 4G.")
    return int(float(match[1]) * _UNITS[match[2].lower()])
