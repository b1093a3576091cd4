"""The user's own source files that a harness file needs, found without running any of them."""

from __future__ import annotations

import ast
import contextlib
import importlib.util
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from importlib.machinery import ModuleSpec
from pathlib import Path

from jaxcross.harness.catalog.imports import import_root
from jaxcross.harness.tracebacks import is_users_file

_IMPORTERS = ("import_module", "__import__")


@dataclass(frozen=True)
class LocalSources:
    """A harness file with its local imports.

    Attributes:
        root: The folder that the harness file's imports start from.
        entry: The harness file's key in `files`.
        files: Contents by relative path, the harness file's first, laid out so that they import as
            they do here.
        libraries: The top-level modules that the files import from installed libraries.
    """

    root: Path
    entry: str
    files: dict[str, bytes]
    libraries: frozenset[str]


def find_sources(harness_file: Path) -> LocalSources:
    """Follows every import statement, also inside functions, and `import_module("literal")`.

    A module is local if it lies beside the harness file or its top package, or if it is on the
    import path but not installed, as an editable project is.
    """
    harness_file = harness_file.resolve()
    root = import_root(harness_file)
    files: dict[str, bytes] = {}
    libraries: set[str] = set()
    pending = [(root, harness_file)]
    while pending:
        home, path = pending.pop()
        name = path.relative_to(root if home == harness_file.parent else home).as_posix()
        if name in files:
            continue
        files[name] = path.read_bytes()
        package = path.relative_to(home).parts[:-1]
        pending += [(home, file) for file in _files_of(home, package)]
        for level, parts in _imports(files[name]):
            if level:
                parts = (*package[: len(package) - level + 1], *parts)
            found = home if level else _root_of(parts[0], (harness_file.parent, root))
            if found:
                pending += [(found, file) for file in _files_of(found, parts)]
            elif parts[0] not in sys.stdlib_module_names:
                libraries.add(parts[0])
    return LocalSources(root, next(iter(files)), files, frozenset(libraries))


def _root_of(top: str, folders: Sequence[Path]) -> Path | None:
    """Returns the folder from which Python would import a top-level module, if that is local."""
    for folder in folders:
        if (folder / top / "__init__.py").is_file() or (folder / f"{top}.py").is_file():
            return folder
    try:
        spec = importlib.util.find_spec(top)
    except ValueError:  # Already imported, and without a spec.
        return None
    if spec and spec.origin:
        origin = Path(spec.origin)
        if top == "jaxcross" or origin.suffix != ".py" or not is_users_file(spec.origin):
            return None
        return origin.parents[1 if origin.name == "__init__.py" else 0]
    return _namespace_root(top, folders, spec)


def _namespace_root(top: str, folders: Sequence[Path], spec: ModuleSpec | None) -> Path | None:
    """Finds a package with no `__init__.py`, which counts only if no regular one has its name."""
    elsewhere = (Path(p).parent for p in (spec and spec.submodule_search_locations) or ())
    candidates = (*folders, *(home for home in elsewhere if is_users_file(str(home / top))))
    return next((folder for folder in candidates if any((folder / top).rglob("*.py"))), None)


def _files_of(home: Path, parts: Sequence[str]) -> Iterator[Path]:
    """Yields the files that importing a dotted name runs. The last part need not be a module."""
    folder = home
    for part in parts:
        if part == "*":
            for name in _exported(folder / "__init__.py"):
                yield from _files_of(folder, [name])
        elif (folder / part / "__init__.py").is_file():
            yield folder / part / "__init__.py"
        elif (folder / f"{part}.py").is_file():
            yield folder / f"{part}.py"
            return
        folder /= part


def _nodes(source: bytes) -> Iterator[ast.AST]:
    # A file that does not parse is still copied, and fails there as it does here.
    with contextlib.suppress(SyntaxError, ValueError):
        yield from ast.walk(ast.parse(source))


def _imports(source: bytes) -> Iterator[tuple[int, tuple[str, ...]]]:
    """Yields each imported name, with the number of dots before it."""
    for node in _nodes(source):
        match node:
            case ast.Import(names):
                yield from ((0, tuple(alias.name.split("."))) for alias in names)
            case ast.ImportFrom(module, names, level):
                base = module.split(".") if module else []
                yield from ((level, (*base, alias.name)) for alias in names)
            case ast.Call(ast.Name(name) | ast.Attribute(attr=name), [ast.Constant(str(text)), *_]):
                parts = tuple(text.lstrip(".").split("."))
                if name in _IMPORTERS and all(map(str.isidentifier, parts)):
                    yield len(text) - len(text.lstrip(".")), parts


def _exported(init: Path) -> Iterator[str]:
    for node in _nodes(init.read_bytes() if init.is_file() else b""):
        match node:
            case ast.Assign([ast.Name("__all__")], ast.List(items) | ast.Tuple(items)):
                names = (str(item.value) for item in items if isinstance(item, ast.Constant))
                yield from filter(str.isidentifier, names)
