"""Pinning the installed libraries, and jaxcross itself, for an install on another machine."""

from __future__ import annotations

import base64
import hashlib
import io
import json
import os
import re
import sys
import zipfile
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name

from jaxcross.converters.backends import version_of
from jaxcross.harness.catalog.sources import ENTRY_POINT_GROUP
from jaxcross.harness.tracebacks import PACKAGE

_WHEEL = "Wheel-Version: 1.0\nGenerator: jaxcross\nRoot-Is-Purelib: true\nTag: py3-none-any\n"


@dataclass(frozen=True)
class Pins:
    """Requirement lines.

    Attributes:
        regular: What an installer can resolve together.
        no_deps: What is installed here against its own requirements, and what needs that.
        wheel_resolves: Whether jaxcross itself belongs with the regular ones.
    """

    regular: list[str]
    no_deps: list[str]
    wheel_resolves: bool = True

    @property
    def local(self) -> list[str]:
        """The lines that name a file or a folder of this machine."""
        return [line for line in (*self.regular, *self.no_deps) if re.search(r"[ +]file:", line)]


def distributions_of(modules: Iterable[str]) -> set[str]:
    """The installed distributions that provide these top-level modules."""
    providers = metadata.packages_distributions()
    return {name for module in modules for name in providers.get(module, ())}


def pin(names: Iterable[str]) -> Pins:
    """The installed versions of jaxcross's requirements, of its plugins, of `names`, and of all
    that those need.
    """
    plugins = [p.dist.name for p in metadata.entry_points(group=ENTRY_POINT_GROUP) if p.dist]
    versions, unmet, users = _closure(["jaxcross", *plugins, *names])
    # An installer that resolves a user of one of these comes upon the same conflict.
    forced: set[str] = set()
    while unmet:
        forced.add(name := unmet.pop())
        unmet += set(users[name]) - forced
    versions.pop("jaxcross", None)
    lines = {name: _line(name, version) for name, version in sorted(versions.items())}
    return Pins(
        [line for name, line in lines.items() if name not in forced],
        [line for name, line in lines.items() if name in forced],
        wheel_resolves="jaxcross" not in forced,
    )


def _closure(names: Iterable[str]) -> tuple[dict[str, str], list[str], defaultdict[str, list[str]]]:
    """Follows the requirements of these distributions.

    Returns:
        The version of each that is installed, those whose own requirements are not met, and for
        each the distributions that need it.
    """
    versions: dict[str, str] = {}
    unmet: list[str] = []
    users: defaultdict[str, list[str]] = defaultdict(list)
    pending = [(name, "") for name in names]
    seen: set[tuple[str, str]] = set()
    while pending:
        name, extra = pending.pop()
        name = canonicalize_name(name)
        if (name, extra) in seen or not (version := version_of(name)):
            continue
        seen.add((name, extra))
        versions[name] = version
        for needed in map(Requirement, metadata.requires(name) or ()):
            if needed.marker and not needed.marker.evaluate({"extra": extra}):
                continue
            if not _is_met(needed):
                unmet.append(name)
            users[canonicalize_name(needed.name)].append(name)
            pending += [(needed.name, wanted) for wanted in ("", *needed.extras)]
    return versions, unmet, users


def own_wheel() -> tuple[str, bytes]:
    """The running jaxcross as a wheel, with its file name. No index need have this very code."""
    installed = metadata.distribution("jaxcross")
    stem = f"jaxcross-{installed.version}"
    files = {}
    for folder, subfolders, names in os.walk(PACKAGE, followlinks=True):
        subfolders[:] = sorted(set(subfolders) - {"__pycache__", "node_modules"})
        for path in (Path(folder, name) for name in sorted(names)):
            files[f"jaxcross/{path.relative_to(PACKAGE).as_posix()}"] = path.read_bytes()
    for name in ("METADATA", "entry_points.txt"):
        files[f"{stem}.dist-info/{name}"] = (installed.read_text(name) or "").encode()
    files[f"{stem}.dist-info/WHEEL"] = _WHEEL.encode()
    record = [f"{name},sha256={_digest(data)},{len(data)}\n" for name, data in files.items()]
    files[f"{stem}.dist-info/RECORD"] = "".join([*record, f"{stem}.dist-info/RECORD,,\n"]).encode()
    wheel = io.BytesIO()
    with zipfile.ZipFile(wheel, "w") as archive:
        for name, data in files.items():
            entry = zipfile.ZipInfo(name)  # Undated, so that the same code gives the same wheel.
            entry.external_attr = 0o100644 << 16
            archive.writestr(entry, data, zipfile.ZIP_DEFLATED)
    return f"{stem}-py3-none-any.whl", wheel.getvalue()


def _is_met(needed: Requirement) -> bool:
    """Whether a requirement is met. A URL never is: pip finds it at odds with a pinned commit."""
    installed = version_of(needed.name)
    return bool(
        installed and not needed.url and needed.specifier.contains(installed, prereleases=True)
    )


def _line(name: str, version: str) -> str:
    """The line that pins a library: to its version, or to the folder or URL it came from."""
    installed = metadata.distribution(name)
    origin = json.loads(installed.read_text("direct_url.json") or "{}")
    if "url" not in origin:
        # A local label, as in 2.1+cpu, names a build that the public index cannot have.
        return f"{name}=={version.partition('+')[0]}" if _suits_this_python(installed) else name
    url = origin["url"]
    if vcs := origin.get("vcs_info"):
        url = f"{vcs['vcs']}+{url}@{vcs['commit_id']}"
    if subdirectory := origin.get("subdirectory"):
        url += f"#subdirectory={subdirectory}"
    return f"{name} @ {url}"


def _suits_this_python(installed: metadata.Distribution) -> bool:
    """Whether pip would install the release on this Python. uv ignores an upper bound."""
    try:
        wanted = SpecifierSet("".join(installed.metadata.get_all("Requires-Python") or ()))
    except InvalidSpecifier:  # pip ignores it too.
        return True
    return wanted.contains(".".join(map(str, sys.version_info[:3])))


def _digest(data: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(data).digest()).decode().rstrip("=")
