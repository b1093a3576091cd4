"""The files of an npm package: `templates/package/web/` around the scripts that ran the model."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from pathlib import PurePosixPath

from jaxcross.converters.loaders.dtypes import DTYPES_FILE
from jaxcross.converters.runtimes.hosts.host import ScriptLoader
from jaxcross.converters.runtimes.web import servers
from jaxcross.harness.packaging.entries import entries
from jaxcross.harness.packaging.rendering import TEMPLATES, render
from jaxcross.harness.packaging.spec import PackageSpec
from jaxcross.harness.packaging.trees import JAVASCRIPT

# What the demo page of a language model imports, each with its version and its script.
_TEXT_TOOLS = {
    "@huggingface/tokenizers": ("0.2.0", "dist/tokenizers.mjs"),
    "@huggingface/jinja": ("0.5.13", "dist/index.js"),
}


def files(
    spec: PackageSpec, loader: ScriptLoader, variables: Mapping[str, object]
) -> dict[str, bytes]:
    """The package's files, by their paths in it."""
    # Copied, since the only address that every bundler follows is one inside the package.
    assets = {name: f"runtime/{PurePosixPath(name).name}" for name in loader.assets}
    held = (
        file for file in spec.artifact.rglob("*") if file.is_file() and file.name != DTYPES_FILE
    )
    imports = servers.import_map("./node_modules/", loader.library)
    tools = {name: x for name, x in loader.packages.pins.items() if name == "playwright-core"}
    for name, (version, script) in _TEXT_TOOLS.items() if spec.tokenizer_files else ():
        tools[name], imports["imports"][name] = version, f"./node_modules/{name}/{script}"
    about_package = {
        "loader": loader,
        "assets": assets,
        "model_files": sorted(file.relative_to(spec.artifact).as_posix() for file in held),
        "entries": entries(spec, JAVASCRIPT),
        "has_text": bool(spec.tokenizer_files),
        "tools": tools,
        "imports": imports,
        "chromium_variable": servers.CHROMIUM_VARIABLE,
        "chromiums": servers.CHROMIUMS,
    }
    filters = _ARRAY_FILTERS if loader.in_browser else _TFJS_FILTERS
    modules = loader.packages.installed() / "node_modules"
    return (
        {f"runtime/{name}": (servers.FOLDER / name).read_bytes() for name in loader.scripts}
        | {copy: (modules / name).read_bytes() for name, copy in assets.items()}
        | render(TEMPLATES / "web", {**variables, **about_package}, filters)
    )


def _typed_array(dtype: str) -> str:
    name = {"bool": "uint8", "complex64": "float32"}.get(dtype, dtype).title()
    return f"{'Big' if name.endswith('nt64') else ''}{name}Array"


def _filled_array(shape: Sequence[int], value: float, dtype: str) -> str:
    size = math.prod(shape) * (2 if dtype == "complex64" else 1)
    data = f"new {_typed_array(dtype)}({size}).fill({value}{'n' if 'int64' in dtype else ''})"
    return f"{{ shape: {list(shape)}, data: {data} }}"


def _filled_tf_tensor(shape: Sequence[int], value: float, dtype: str) -> str:
    if dtype == "complex64":
        return f"tf.complex(tf.fill({list(shape)}, {value}), tf.zeros({list(shape)}))"
    return f'tf.fill({list(shape)}, {value}, "{dtype}")'


# A tensor's type and an example of it, in a browser's package and in one for Node.
_ARRAY_FILTERS = {
    "tensor_type": lambda dtype: f"Tensor<{_typed_array(dtype)}>",
    "filled_tensor": _filled_array,
}
_TFJS_FILTERS = {"tensor_type": lambda dtype: "Tensor", "filled_tensor": _filled_tf_tensor}
