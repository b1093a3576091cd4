"""The flags that say how packages are named, and what they hold beside the model."""

from __future__ import annotations

import keyword
import os
import re
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from absl import flags

from jaxcross.harness.errors import UsageError

if TYPE_CHECKING:
    from jaxcross.harness.packaging.request import PackageOptions

# What pip, npm and CMake all take. Only npm keeps a scope.
_NAME = re.compile(r"(@[a-z0-9][a-z0-9._-]*/)?[a-z]([a-z0-9._-]*[a-z0-9])?")
_VERSION = re.compile(r"(0|[1-9][0-9]*)(\.(0|[1-9][0-9]*)){2}(-(alpha|beta|rc)\.?[0-9]+)?")
_FILE_NAME = re.compile(r"\w[\w .+-]*")  # Others would need escapes in an address.
_NEEDED = ("numpy", "onnxruntime", "openvino", "tensorflow", "jax", "iree", "trials", "replay_test")


def define(values: flags.FlagValues) -> None:
    """Defines the flags."""
    text = "cpp writes CMake libraries for onnx columns. auto is Python, or JavaScript for the web."
    flags.DEFINE_enum("language", "auto", ["auto", "cpp"], text, values, case_sensitive=False)
    for name, default, text in (
        ("name", "", "NAME: The name to install. By default, that of the row and the column."),
        ("version", "0.1.0", "X.Y.Z: The packages' version."),
        ("license", "", "ID: The licence, as an SPDX expression such as Apache-2.0."),
        ("license_file", "", "FILE: The licence's text, which is shipped as LICENSE."),
    ):
        flags.DEFINE_string(name, default, text, values)
    text = "FILE: A further file for each package, such as labels. Repeatable."
    flags.DEFINE_multi_string("extra_file", [], text, values)


def options_of(given: flags.FlagValues) -> PackageOptions:
    """Reads the flags, and refuses bad ones."""
    from jaxcross.harness.packaging.request import Language, PackageOptions

    if not _VERSION.fullmatch(version := given.version.strip()):
        raise UsageError(f"--version={version} must be such as 1.2.0 or 1.2.0-rc.1.")
    return PackageOptions(
        Language(given.language),
        _name(given.name.strip()),
        version,
        _license(given.license.strip()),
        _file("license_file", given.license_file) if given.license_file else None,
        _extra_files(given.extra_file),
    )


def _name(name: str) -> str:
    from jaxcross.harness.packaging.names import module_of
    from jaxcross.harness.packaging.trees import CPP

    if name and not _NAME.fullmatch(name):
        raise UsageError(
            f"--name={name} must start with a letter, and have only small letters, digits, "
            "dashes, dots and underscores, such as my-model or @team/my-model."
        )
    if module_of(name) in (*keyword.kwlist, *sys.stdlib_module_names, *CPP.reserved, *_NEEDED):
        raise UsageError(f"--name={name} is taken by a keyword or a library. Try {name}-model.")
    return name


def _license(text: str) -> str:
    from packaging.licenses import InvalidLicenseExpression, canonicalize_license_expression

    try:
        return text and canonicalize_license_expression(text)
    except InvalidLicenseExpression as error:
        raise UsageError(
            f"--license={text} is not an SPDX expression, such as MIT or Apache-2.0. "
            "For a text of your own, use --license_file."
        ) from error


def _file(flag: str, text: str) -> Path:
    path = Path(os.path.expanduser(text)).absolute()
    if not (os.path.isfile(path) and os.access(path, os.R_OK)):
        raise UsageError(f"--{flag}={text} is not a file that can be read.")
    return path


def _extra_files(texts: list[str]) -> tuple[Path, ...]:
    files: dict[str, Path] = {}
    for path in (_file("extra_file", text) for text in texts):
        if not _FILE_NAME.fullmatch(path.name):
            raise UsageError(
                f"--extra_file={path.name}: rename it to have only letters, digits, spaces and .+-_"
            )
        if files.setdefault(path.name.lower(), path) != path:
            raise UsageError(f"--extra_file names two files called {path.name}. Rename one.")
    return tuple(files.values())
