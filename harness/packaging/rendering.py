"""Rendering folders of templates into a folder that is replaced as a whole."""

from __future__ import annotations

import contextlib
import json
import shlex
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import jinja2

from jaxcross.converters.folders import check_replaceable, check_writable, replacing
from jaxcross.harness.errors import UsageError, writing_to
from jaxcross.reports import escape

TEMPLATES = Path(__file__).parent.parent.parent / "templates" / "package"
SUFFIX = ".jinja"


def render(layers: Sequence[Path], variables: Mapping[str, object]) -> dict[str, bytes]:
    """The files of the template folders, by relative path. An earlier folder hides a later one.

    A file named `*.jinja` is rendered and loses that suffix. Any other is taken as it is.
    """
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader([*layers, TEMPLATES]),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters.update(
        code=escape.code,
        text=escape.text,
        shell=shlex.quote,
        python=repr,
        json=lambda value: json.dumps(value, ensure_ascii=False),
    )
    files: dict[str, bytes] = {}
    for layer in layers:
        for path in sorted(layer.rglob("*")):
            name = path.relative_to(layer).as_posix()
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
    """Writes files by relative path. Those that start with `#!` can be run."""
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
    """`replacing`, with its errors as wrong use."""
    with writing_to(destination), replacing(destination) as folder:
        yield folder
