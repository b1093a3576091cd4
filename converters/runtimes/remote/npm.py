"""Finding Node, and installing locked npm packages into the user's cache folder."""

from __future__ import annotations

import functools
import hashlib
import json
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

from jaxcross.converters.backends import UnavailableError
from jaxcross.converters.cache_folder import default_cache_dir, install_once

_MANIFEST, _LOCK = "package.json", "package-lock.json"


@functools.cache
def program_version(program: str) -> str | None:
    """What a program says to `--version`, if it runs."""
    try:
        done = subprocess.run(
            [program, "--version"], capture_output=True, text=True, check=True, timeout=60
        )
    except (OSError, subprocess.SubprocessError):
        return None
    return done.stdout.strip().removeprefix("v")


@dataclass(frozen=True)
class NpmPackages:
    """The packages of one lock file.

    Attributes:
        source: The folder with the manifest and the lock.
        title: What messages call the packages.
        size: How much of the disk they take.
        min_node: The oldest release of Node that runs them.
    """

    source: Path
    title: str
    size: str
    min_node: int

    @property
    def folder(self) -> Path:
        """The folder that holds `node_modules`. It appears only once the install is complete."""
        digest = hashlib.sha256((self.source / _LOCK).read_bytes()).hexdigest()[:12]
        return default_cache_dir() / f"{self.source.name}-{digest}"

    @property
    def pins(self) -> dict[str, str]:
        """The version of each package."""
        return dict(json.loads((self.source / _MANIFEST).read_text())["dependencies"])

    def missing(self) -> str | None:
        """Why the packages cannot run here, with the remedy."""
        remedy = f"Install Node.js {self.min_node} or later, with npm, from https://nodejs.org."
        if not shutil.which("node"):
            return f"Node.js is not on the PATH. {remedy}"
        if not shutil.which("npm") and not self.folder.is_dir():
            return f"npm is not on the PATH, and is needed once to fetch {self.title}. {remedy}"
        return None

    def announcement(self) -> str | None:
        """What `installed` is about to do, if anything."""
        if self.missing() or self.folder.is_dir():
            return None
        return f"Installing {self.title} with npm into {self.folder} (about {self.size}, once)."

    def installed(self) -> Path:
        """Installs the packages unless they are there, and returns their folder.

        Raises:
            UnavailableError: Node or npm is missing, or the install failed.
        """
        if reason := self.missing():
            raise UnavailableError(reason)
        return install_once(self.folder, self.title, self._install)

    def _install(self, staging: Path) -> None:
        for name in (_MANIFEST, _LOCK):
            shutil.copyfile(self.source / name, staging / name)
        flags = ["--ignore-scripts", "--no-audit", "--no-fund", "--no-update-notifier"]
        done = subprocess.run(
            [shutil.which("npm") or "npm", "ci", *flags],
            cwd=staging,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
        if done.returncode:
            cause = "\n".join(done.stderr.strip().splitlines()[:6])
            raise UnavailableError(
                f"`npm ci` could not install {self.title}:\n{cause}\n"
                "Check that npm can reach its registry (`npm ping`), then run again."
            )
