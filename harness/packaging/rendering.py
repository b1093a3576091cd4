"""Rendering a folder of templates, and writing the result in place of an earlier one."""

from __future__ import annotations

import contextlib
import json
import shlex
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import jinja2

from jaxcross.converters.folders import check_replaceable, check_writable, replacing
from jaxcross.harness.errors import UsageError, writing_to
from jaxcross.reports import escape

TEMPLATES = Path(__file__).parent.parent.parent / "templates" / "package"
SUFFIX = ".jinja"


def render(
    folder: Path, variables: Mapping[str, object], filters: Mapping[str, Any] | None = None
) -> dict[str, bytes]:
    """The files of a template folder, by relative path.

    A file named `*.jinja` is rendered and loses that suffix. Any other is taken as it is.
    """
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader([folder, TEMPLATES]),
        extensions=["jinja2.ext.do"],
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters.update(
        filters or {},
        code=escape.code,
        text=escape.text,
        shell=shlex.quote,
        python=repr,
        json=lambda value: json.dumps(value, ensure_ascii=False),
    )
    files: dict[str, bytes] = {}
    for path in sorted(folder.rglob("*")):
        name = path.relative_to(folder).as_posix()
        if not path.is_file() or "__pycache__" in name or name.removesuffix(SUFFIX) in files:
            continue
        if not name.endswith(SUFFIX):
            files[name] = path.read_bytes()
            continue
        try:
            text = environment.get_template(name).render(variables)
        except jinja2.TemplateError as error:
            raise UsageError(f"The package template {path} is faulty: {error}") from error
        files[name.removesuffix(SUFFIX)] = text.encode(errors="backslashreplace")
    return files


def write_files(files: Mapping[str, bytes], folder: Path) -> None:
    """Writes files by relative path. A file that starts with `#!` is made executable."""
    for name, content in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
        if content.startswith(b"#!"):
            path.chmod(0o755)


def check_destination(destination: Path) -> None:
    """Raises a `UsageError` now if `staging` would refuse to write there."""
    with writing_to(destination):
        check_replaceable(destination)
        check_writable(destination)


@contextlib.contextmanager
def staging(destination: Path) -> Iterator[Path]:
    """Gives a new folder that replaces `destination`, with any failure as a `UsageError`."""
    with writing_to(destination), replacing(destination) as folder:
        yield folder
