"""The check itself as a package: the user's sources, pinned requirements, flags and a test."""

from __future__ import annotations

import glob
import json
import os
import platform
import re
import shutil
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from jaxcross.converters.folders import MANIFEST
from jaxcross.harness import storage
from jaxcross.harness.catalog.local_sources import find_sources
from jaxcross.harness.catalog.sources import HarnessFile
from jaxcross.harness.errors import UsageError
from jaxcross.harness.packaging import requirements
from jaxcross.harness.packaging.rendering import TEMPLATES, render, staging, write_files
from jaxcross.reports.results import CellResult

_PATH_FLAGS = ("--checkpoint", "--inputs")
# The variables that change what a model computes, and say nothing of this machine.
_SETTINGS = (
    *("JAX_ENABLE_X64", "JAX_DEFAULT_MATMUL_PRECISION", "JAX_DEFAULT_PRNG_IMPL"),
    *("JAX_THREEFRY_PARTITIONABLE", "JAX_NUMPY_DTYPE_PROMOTION", "JAX_NUMPY_RANK_PROMOTION"),
)
# Larger files are data, and are copied as they are.
_MAX_TEXT_BYTES = 16 << 20


@dataclass(frozen=True)
class SourceSpec:
    """A check to be made portable.

    Attributes:
        flags: The flags of `run`, each as `--name=value`, but for `--harness_file`.
        distributions: The libraries that the converters need, to be pinned.
        cells: The results here, which the package's test expects again.
        replace: Rules of the form `OLD=NEW`, applied in order to the copies and to the flags.
        include: Data files, folders and globs to copy.
    """

    harness_files: Sequence[HarnessFile]
    flags: Sequence[str] = ()
    distributions: Sequence[str] = ()
    cells: Sequence[CellResult] = ()
    replace: Sequence[str] = ()
    include: Sequence[str] = ()


@dataclass(frozen=True)
class SourceContents:
    """What a source package takes from the user.

    Attributes:
        texts: The files that are held in memory, rewritten, by their place in the package.
        data: The files that are copied as they are.
        outside: The checkpoints and inputs that the flags name and the package does not hold.
    """

    texts: dict[str, bytes]
    data: dict[str, Path]
    flags: list[str]
    outside: list[str]
    libraries: set[str]


def write_source_package(spec: SourceSpec, destination: Path) -> SourceContents:
    """Writes the package, in place of an earlier one."""
    contents = collect(spec)
    stores = (storage.library_for(flag.partition("=")[2]) for flag in contents.outside)
    modules = contents.libraries.union(filter(None, stores))
    pins = requirements.pin([*spec.distributions, *requirements.distributions_of(modules)])
    wheel_name, wheel = requirements.own_wheel()
    statuses = [[cell.example, cell.converter, str(cell.status)] for cell in spec.cells]
    variables = {
        "contents": contents,
        "pins": pins,
        "wheel": f"wheels/{wheel_name}",
        "python_version": platform.python_version(),
        "environment": {name: os.environ[name] for name in _SETTINGS if name in os.environ},
    }
    generated = render(TEMPLATES / "source", variables) | {
        f"wheels/{wheel_name}": wheel,
        "expected.json": json.dumps(statuses, indent=1).encode(),
    }
    if pins.wheel_resolves and not pins.no_deps:
        del generated["requirements-no-deps.txt"]
    if taken := sorted(generated.keys() & {*contents.texts, *contents.data}):
        raise UsageError(
            f"The source package has its own {', '.join(taken)}. Rename yours, or leave it out."
        )
    with staging(destination) as folder:
        write_files(generated | contents.texts, folder)
        for name, path in contents.data.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, folder / name)
    return contents


def collect(spec: SourceSpec) -> SourceContents:
    """Gathers the user's files and applies `--replace`. Writes nothing."""
    found = [find_sources(file.path) for file in spec.harness_files]
    roots = list(dict.fromkeys(sources.root for sources in found)) or [Path.cwd()]
    # Harness files in different folders may each have a neighbour of the same name.
    homes = {root: f"sources_{n}/" if len(roots) > 1 else "" for n, root in enumerate(roots, 1)}
    code = {homes[s.root] + name: data for s in found for name, data in s.files.items()}
    harness_flags = [
        f"--harness_file={homes[sources.root]}{sources.entry}"
        + (f":{file.function}" if file.function else "")
        for file, sources in zip(spec.harness_files, found, strict=True)
    ]
    included = {path: _place(path, homes) for path in _expand(spec.include)}
    texts, data = _texts_and_data(code, _files(included), bool(spec.replace))
    flags, outside = _relocated_flags(spec.flags, included)
    for rule in spec.replace:
        texts, flags = _replaced(rule, texts, flags)
    all_flags = [*harness_flags, *flags]
    _check_usable(code, texts, all_flags)
    libraries = {name for sources in found for name in sources.libraries}
    return SourceContents(texts, data, all_flags, [flags[index] for index in outside], libraries)


def _texts_and_data(
    code: Mapping[str, bytes], included: Mapping[str, Path], rewrites: bool
) -> tuple[dict[str, bytes], dict[str, Path]]:
    """Sorts the files into those that `--replace` may rewrite, and those that are only copied."""
    texts, data = dict(code), {}
    for name, path in included.items():
        if name not in code and rewrites and (text := _text(path)) is not None:
            texts[name] = text
        elif name not in code:
            data[name] = path
    return texts, data


def _relocated_flags(
    given: Sequence[str], included: Mapping[Path, str]
) -> tuple[list[str], list[int]]:
    """Points the flags at included copies. Also returns the indices of those whose file is not."""
    flags, outside = [], []
    for index, flag in enumerate(given):
        name, _, value = flag.partition("=")
        if recipe := re.fullmatch(r"(--converter_option=[^=]*\.recipe)=(.+)", flag):
            name, value = recipe.groups()
        is_path = name in _PATH_FLAGS or recipe
        place = _included_as(value, included) if is_path else None
        flags.append(f"{name}={place}" if place else flag)
        if is_path and not place:
            outside.append(index)
    return flags, outside


def _check_usable(
    code: Mapping[str, bytes], rewritten: Mapping[str, bytes], flags: Sequence[str]
) -> None:
    """Raises a `UsageError` if a source is no longer Python, or a flag does not fit on a line."""
    for name, before in code.items():
        if (error := _syntax_error(rewritten[name])) and not _syntax_error(before):
            raise UsageError(f"After --replace, {name}:{error.lineno} is not Python: {error.msg}.")
    if broken := [flag for flag in flags if len(flag.splitlines()) > 1]:
        raise UsageError(f"A flag file cannot hold the line break in {broken[0]!r}.")


def _expand(patterns: Sequence[str]) -> Iterator[Path]:
    for pattern in patterns:
        text = str(Path(pattern).expanduser())
        matches = [text] if Path(text).exists() else sorted(glob.glob(text, recursive=True))  # noqa: PTH207 (may be absolute)
        if not pattern or not matches:
            raise UsageError(f"--include={pattern} matches no file. Check its path.")
        # Only the folders are resolved: a link is copied under its own name.
        for path in (Path(os.path.normpath(Path(match).absolute())) for match in matches):
            yield path.parent.resolve() / path.name


def _place(path: Path, homes: Mapping[Path, str]) -> str:
    """A path's place in the package: as from the harness file or the working directory."""
    for root, home in (*homes.items(), (Path.cwd(), "")):
        if path.is_relative_to(root):
            return str(PurePosixPath(home, *path.relative_to(root).parts))
    return path.name


def _files(included: Mapping[Path, str]) -> dict[str, Path]:
    files: dict[str, Path] = {}
    for top, place in included.items():
        for path in _walk(top):
            name = str(PurePosixPath(place, *path.relative_to(top).parts))
            if files.setdefault(name, path) != path:
                raise UsageError(f"--include would put both {files[name]} and {path} at {name}.")
    return files


def _walk(path: Path) -> Iterator[Path]:
    if path.is_file():
        yield path
    elif path.is_dir() and not (path / MANIFEST).exists():  # Not an earlier package.
        for entry in sorted(path.iterdir()):
            linked_folder = entry.is_symlink() and entry.is_dir()
            if entry.name not in (".git", "__pycache__") and not linked_folder:
                yield from _walk(entry)


def _included_as(location: str, included: Mapping[Path, str]) -> str | None:
    path = Path(location).expanduser().resolve()
    for top, place in included.items():
        if path.is_relative_to(top.resolve()):
            return str(PurePosixPath(place, *path.relative_to(top.resolve()).parts))
    return None


def _text(path: Path) -> bytes | None:
    """The file's content, if it is text that `--replace` can rewrite without corrupting it."""
    if path.stat().st_size > _MAX_TEXT_BYTES:
        return None
    content = path.read_bytes()
    is_text = b"\0" not in content and content.decode(errors="ignore").encode() == content
    return content if is_text else None


def _replaced(
    rule: str, texts: Mapping[str, bytes], flags: Sequence[str]
) -> tuple[dict[str, bytes], list[str]]:
    old, equals, new = rule.partition("=")
    if not (old and equals):
        raise UsageError(f"--replace={rule} must be OLD=NEW, with some text as OLD.")
    parts = [flag.partition("=") for flag in flags]
    if not any(old.encode() in text for text in (*texts.values(), *(p[2].encode() for p in parts))):
        raise UsageError(f"--replace={rule}: no copied file and no flag holds {old!r}.")
    return (
        {name: text.replace(old.encode(), new.encode()) for name, text in texts.items()},
        [name + sign + value.replace(old, new) for name, sign, value in parts],
    )


def _syntax_error(source: bytes) -> SyntaxError | None:
    try:
        compile(source, "<copy>", "exec", dont_inherit=True)
    except SyntaxError as error:
        return error
    return None
