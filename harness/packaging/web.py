"""The files of an npm package: `templates/package/web/` around the scripts that ran the model."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from jaxcross.converters.loaders.dtypes import Dtypes
from jaxcross.converters.runtimes.hosts.host import ScriptLoader
from jaxcross.converters.runtimes.web import servers
from jaxcross.harness.packaging import trees
from jaxcross.harness.packaging.rendering import TEMPLATES, render
from jaxcross.harness.packaging.spec import EntrySignature, PackageSpec
from jaxcross.reports.results import Tensor

_DEMO = ("index.html", "serve.js")  # Only a browser's package has one.


def files(
    spec: PackageSpec, loader: ScriptLoader, variables: Mapping[str, object]
) -> dict[str, bytes]:
    """The package's files, by their paths in it."""
    about_runtime = {
        "loader": loader,
        "imports": servers.import_map("./node_modules/", loader.library),
        "chromium_variable": servers.CHROMIUM_VARIABLE,
        "chromiums": servers.CHROMIUMS,
    }
    about_model = _model_variables(spec, loader.in_browser)
    rendered = render(TEMPLATES / "web", {**variables, **about_runtime, **about_model})
    scripts = {f"runtime/{name}": (servers.FOLDER / name).read_bytes() for name in loader.scripts}
    return scripts | {n: x for n, x in rendered.items() if loader.in_browser or n not in _DEMO}


def _model_variables(spec: PackageSpec, in_browser: bool) -> dict[str, object]:
    dtypes = spec.file_dtypes()
    input_dtypes, layouts, types = {}, {}, {}
    for name, signature in spec.signatures.items():
        own = dtypes[name]
        taken = input_dtypes[name] = _in_file(signature.inputs, own, own.input_grids)
        given = _in_file(signature.outputs, own, own.output_grids)
        layouts[name] = _input_layouts(signature, own)
        types[name] = trees.typescript_types(
            [x.path for x in signature.inputs],
            [y.path for y in signature.outputs],
            [_typescript(dtype, in_browser) for dtype in taken],
            [_typescript(dtype, in_browser) for dtype in given],
        )
    return {
        "entries": trees.entries(spec, trees.javascript_calls),
        "entry_types": types,
        "input_dtypes": input_dtypes,
        "input_layouts": layouts,
        "carriers": {real: x for each in dtypes.values() for real, x in each.carriers.items()},
        "is_rearranged": any(each.is_rearranged for each in dtypes.values()),
    }


def _in_file(
    tensors: Sequence[Tensor], dtypes: Dtypes, grids: Sequence[tuple[int, float, int, str]]
) -> list[str]:
    """The dtype that each tensor has in the file."""
    levels = {index: dtype for index, _, _, dtype in grids}
    return [levels.get(i, dtypes.carriers.get(x.dtype, x.dtype)) for i, x in enumerate(tensors)]


def _input_layouts(signature: EntrySignature, dtypes: Dtypes) -> list[dict[str, Any]]:
    """An entry point's inputs, as index.js checks them."""
    return [
        {
            "name": x.path,
            "shape": x.shape,
            "channelsFirst": index in dtypes.first_inputs,
            "mayBePairs": x.dtype in ("complex64", "complex128", "uint32"),
        }
        for index, x in enumerate(signature.inputs)
    ]


def _typescript(dtype: str, in_browser: bool) -> str:
    """The type of a tensor: one with a typed array in a browser, and else TensorFlow.js's own."""
    name = {"bool": "uint8", "complex64": "float32"}.get(dtype, dtype).title()
    return (
        f"Tensor<{'Big' if name.endswith('nt64') else ''}{name}Array>" if in_browser else "Tensor"
    )
