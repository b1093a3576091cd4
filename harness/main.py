"""The `jaxcross` command, which is also `python -m jaxcross` and `bazel run //harness:main`."""

from __future__ import annotations

import contextlib
import difflib
import errno
import io
import os
import sys
import traceback
from collections.abc import Sequence

from jaxcross import __version__
from jaxcross.harness import signals
from jaxcross.harness.cli.arguments import flags_help, parse
from jaxcross.harness.cli.commands import COMMANDS, DEFAULT_COMMAND, load_command
from jaxcross.harness.errors import ExitCode, UsageError
from jaxcross.reports.errors import ReportError

_HELP_FLAGS = {"--help", "-help", "-h", "--helpshort", "--helpfull"}
_DISK_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def main(argv: Sequence[str] | None = None) -> int:
    """Runs a command, given the words after the program's name, and returns the exit code."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    try:
        with signals.interruptible(), _users_directory():
            code = _dispatch(list(sys.argv[1:] if argv is None else argv))
            sys.stdout.flush()
            return code
    except (UsageError, ReportError) as error:
        return _fail(str(error), ExitCode.WRONG_USE)
    except KeyboardInterrupt:
        return _fail("Interrupted.", ExitCode.INTERRUPTED)
    except BrokenPipeError:  # As after `jaxcross list | head`.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return ExitCode.INTERRUPTED
    except Exception as error:
        if isinstance(error, OSError) and error.errno in _DISK_FULL:
            remedy = "Free some space, or set TMPDIR to a folder on another disk."
            where = f" {error.filename}" if error.filename else " a temporary file"
            return _fail(f"Cannot write{where}: {error.strerror}. {remedy}", ExitCode.WRONG_USE)
        traceback.print_exc()
        return _fail("This is a fault in jaxcross. Please report it.", ExitCode.FAULT)


def _dispatch(words: list[str]) -> ExitCode:
    if words == ["--version"]:
        print(f"jaxcross {__version__}")
        return ExitCode.DONE
    # Bazel puts its aliased flags before the user's own words, so the command may follow flags.
    position = next((i for i, word in enumerate(words) if not _is_whole_flag(word)), None)
    named = position is not None and not words[position].startswith("-")
    name = words.pop(position or 0) if named else DEFAULT_COMMAND
    if name not in COMMANDS:
        near = difflib.get_close_matches(name, COMMANDS, n=1)
        guess = f"Did you mean {near[0]}?" if near else f"The commands are {', '.join(COMMANDS)}."
        raise UsageError(f"There is no command {name!r}. {guess}")
    command = load_command(name)
    if _HELP_FLAGS & set(words):
        print(f"Usage: {command.__doc__}" if named else _overview())
        print(f"Flags of {name}:\n{flags_help(command.define_flags)}")
        return ExitCode.DONE
    return command.main(parse(name, command.define_flags, words))


def _is_whole_flag(word: str) -> bool:
    return word.startswith("--") and "=" in word


def _overview() -> str:
    commands = "".join(f"  {name:9}{summary}\n" for name, summary in COMMANDS.items())
    return (
        "Usage: jaxcross [COMMAND] [FLAGS]\n\n"
        "Checks that JAX models convert to other runtimes and still compute the same thing.\n\n"
        f"Commands (the default is {DEFAULT_COMMAND}; each has its own --help):\n{commands}\n"
        "Exit codes: 0 done, 1 a gate failed, 2 wrong use, 3 a fault in jaxcross, "
        "130 interrupted.\n"
    )


def _users_directory() -> contextlib.AbstractContextManager[object]:
    """`bazel run` starts a program in its runfiles, not where the user's paths start."""
    directory = os.environ.get("BUILD_WORKING_DIRECTORY")
    return contextlib.chdir(directory) if directory else contextlib.nullcontext()


def _fail(message: str, code: ExitCode) -> ExitCode:
    print(f"jaxcross: {message}", file=sys.stderr)
    return code


if __name__ == "__main__":
    sys.exit(main())
