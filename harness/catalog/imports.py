"""Importing a harness file as Python would run it, with its neighbours importable."""

from __future__ import annotations

import hashlib
import importlib
import importlib.util
import sys
from importlib import machinery
from pathlib import Path
from types import CodeType, ModuleType

from jaxcross.harness.digests import digest_files
from jaxcross.harness.tracebacks import is_users_file

_folders: list[Path] = []  # The folders that `enter` has put on the import path.
_compiled: dict[str, str] = {}  # The digest of each source file as it was compiled.


class _SourceLoader(machinery.SourceFileLoader):
    """Loads without bytecode files, which go by a file's time and size and can outlive an edit."""

    def get_code(self, fullname: str) -> CodeType:
        source = self.get_data(self.path)
        _compiled[self.path] = hashlib.sha256(source).hexdigest()
        return compile(source, self.path, "exec", dont_inherit=True)


def import_root(path: Path) -> Path:
    """The folder that holds a file's top package, or the file itself if it is in none."""
    root = path.parent
    while (root / "__init__.py").is_file() and root.name.isidentifier():
        root = root.parent
    return root


def import_file(path: Path) -> ModuleType:
    """Imports a file once, under its own name where that is free."""
    root = import_root(path)
    package = path.parent.relative_to(root).parts
    enter(root)
    enter(path.parent)
    if package and path.suffix == ".py" and path.stem.isidentifier():
        found = importlib.util.find_spec(package[0])
        if found and found.origin == str(root / package[0] / "__init__.py"):
            return importlib.import_module(".".join([*package, path.stem]))
    for module in list(sys.modules.values()):
        if _file_of(module) == str(path):
            return module
    name = path.stem.replace(".", "_")
    while name in sys.modules:
        name += "_"
    spec = importlib.util.spec_from_file_location(name, path, loader=_SourceLoader(name, str(path)))
    assert spec is not None
    assert spec.loader is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def enter(folder: Path) -> None:
    """Puts a folder first on the import path.

    Two harness files may each have a neighbour called `model.py`. A module of that name from
    another file's folder is dropped from `sys.modules`, or this file would get the wrong model.
    """
    if not _folders:
        sys.path_hooks.insert(0, _finder)
    if folder not in _folders:
        _folders.append(folder)
        sys.path_importer_cache.pop(str(folder), None)
    sys.path[:] = [str(folder), *(entry for entry in sys.path if entry != str(folder))]
    for name, module in list(sys.modules.items() if len(_folders) > 1 else ()):
        top, file = name.partition(".")[0], _file_of(module)
        owners = [f for f in _folders if file.startswith((f"{f / top}.py", f"{f / top}/"))]
        shadowed = (folder / f"{top}.py").is_file() or (folder / top).is_dir()
        if owners and folder not in owners and shadowed:
            del sys.modules[name]


def users_modules() -> dict[str, ModuleType]:
    """The user's own modules that this process has imported, by name."""
    files = {name: _file_of(module) for name, module in list(sys.modules.items())}
    return {
        name: sys.modules[name]
        for name, file in files.items()
        if "site-packages" not in file and is_users_file(file) and not name.startswith("jaxcross.")
    }


def imported_digests() -> dict[str, str]:
    """Digests each of the user's files as it was when imported, even if the import failed."""
    return digest_files(map(_file_of, users_modules().values())) | _compiled


def _file_of(module: object) -> str:
    # Through `__dict__`, since lazy modules import themselves when any attribute is asked for.
    namespace = object.__getattribute__(module, "__dict__") if type(module) is ModuleType else {}
    return str(namespace.get("__file__") or "")


def _finder(entry: str) -> machinery.FileFinder:
    path = Path(entry)
    if not (any(map(path.is_relative_to, _folders)) and is_users_file(entry) and path.is_dir()):
        raise ImportError(entry)
    return machinery.FileFinder(
        entry,
        (machinery.ExtensionFileLoader, machinery.EXTENSION_SUFFIXES),
        (_SourceLoader, machinery.SOURCE_SUFFIXES),
    )
