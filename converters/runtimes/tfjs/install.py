"""Finding Node, and installing the locked npm packages into the user's cache folder."""

from __future__ import annotations

import hashlib
import json
import shutil
import subprocess
import tempfile
from pathlib import Path

from jaxcross.converters.backends import UnavailableError
from jaxcross.converters.cache_folder import CACHE_VARIABLE, default_cache_dir

MIN_NODE = 18
_MANIFEST = Path(__file__).with_name("package.json")
_LOCK = Path(__file__).with_name("package-lock.json")
_GET_NODE = f"Install Node.js {MIN_NODE} or later, with npm, from https://nodejs.org."


def packages_dir() -> Path:
    """The folder that holds `node_modules`. That appears only once the install is whole."""
    digest = hashlib.sha256(_LOCK.read_bytes()).hexdigest()[:12]
    return default_cache_dir() / f"tfjs-{digest}"


def is_installed() -> bool:
    """Whether the npm packages are in the cache."""
    return (packages_dir() / "node_modules").is_dir()


def tfjs_version() -> str:
    """The release of TensorFlow.js that the lock file pins."""
    return str(json.loads(_MANIFEST.read_text())["dependencies"]["@tensorflow/tfjs-core"])


def node_version() -> str | None:
    """The version of the `node` on the PATH, if it runs."""
    try:
        done = subprocess.run(["node", "--version"], capture_output=True, text=True, check=True)
    except (OSError, subprocess.CalledProcessError):
        return None
    return done.stdout.strip().removeprefix("v")


def missing() -> str | None:
    """Why TensorFlow.js cannot run here, with the remedy."""
    if not shutil.which("node"):
        return f"Node.js is not on the PATH. {_GET_NODE}"
    if not is_installed() and not shutil.which("npm"):
        return f"npm is not on the PATH, and is needed once to fetch TensorFlow.js. {_GET_NODE}"
    return None


def ensure_installed() -> Path:
    """Installs the packages unless they are there, and returns their folder.

    Raises:
        UnavailableError: Node or npm is missing, or the install failed.
    """
    import filelock

    if reason := missing():
        raise UnavailableError(reason)
    folder = packages_dir()
    if is_installed():
        return folder
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(folder.with_suffix(".lock")):
            if not is_installed():  # Another worker may have done it while this one waited.
                _install(folder)
    except OSError as error:
        raise UnavailableError(
            f"TensorFlow.js cannot be installed into {folder} ({error.strerror}). "
            f"Set {CACHE_VARIABLE} to a folder that you can write to."
        ) from error
    return folder


def _install(folder: Path) -> None:
    with tempfile.TemporaryDirectory(dir=folder.parent, prefix=f"{folder.name}.") as staging:
        for file in (_MANIFEST, _LOCK):
            shutil.copyfile(file, Path(staging, file.name))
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
                f"`npm ci` could not install TensorFlow.js:\n{cause}\n"
                "Check that npm can reach its registry (`npm ping`), then run again."
            )
        folder.mkdir(exist_ok=True)
        Path(staging, "node_modules").rename(folder / "node_modules")
