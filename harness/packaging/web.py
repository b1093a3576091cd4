"""What a package for a browser has beyond the others: the very scripts that ran it, and types."""

from __future__ import annotations

from collections.abc import Sequence

from jaxcross.converters.loaders.dtypes import Dtypes
from jaxcross.converters.loaders.layout import SIGNATURE
from jaxcross.converters.runtimes.web import servers
from jaxcross.harness.packaging import trees
from jaxcross.harness.packaging.spec import PackageSpec
from jaxcross.reports.results import Tensor

TEMPLATE = "web"
_SCOPES = {"tfjs": "@tensorflow/", "onnx": "onnxruntime-", "litert": "@litertjs/"}


def scripts(spec: PackageSpec) -> dict[str, bytes]:
    """By their paths in the package."""
    library = spec.settings["library"]
    names = [library, "wire", "hosting", *(["graph_models"] if library == "tfjs" else [])]
    return {f"runtime/{n}.js": (servers.FOLDER / f"{n}.js").read_bytes() for n in names}


def variables(spec: PackageSpec, boundary: Dtypes) -> dict[str, object]:
    """For the template."""
    library, pins = spec.settings["library"], servers.BROWSER_PACKAGES.pins

    def in_file(
        tensors: Sequence[Tensor], grids: Sequence[tuple[int, float, int, str]]
    ) -> list[str]:
        levels = {index: dtype for index, _, _, dtype in grids}
        return [
            levels.get(i, boundary.carriers.get(x.dtype, x.dtype)) for i, x in enumerate(tensors)
        ]

    paths = spec.entries or {
        SIGNATURE: ([x.path for x in spec.inputs], [y.path for y in spec.outputs])
    }
    dtypes = {
        name: [
            in_file(
                [x for x in tensors if not spec.entries or x.path.startswith(f"{name}.")], grids
            )
            for tensors, grids in (
                (spec.inputs, boundary.input_grids),
                (spec.outputs, boundary.output_grids),
            )
        ]
        for name in paths
    }
    return {
        "settings": {key: x for key, x in spec.settings.items() if key in ("backend", "float16")},
        "dependencies": {n: x for n, x in pins.items() if n.startswith(_SCOPES[library])},
        "development": {"playwright-core": pins["playwright-core"]},
        "imports": servers.import_map("./node_modules/", library),
        "variable": servers.CHROMIUM_VARIABLE,
        "chromiums": servers.CHROMIUMS,
        "input_dtypes": {name: sides[0] for name, sides in dtypes.items()},
        "types": {
            name: trees.typescript_types(*paths[name], *([*map(_type, side)] for side in sides))
            for name, sides in dtypes.items()
        },
    }


def _type(dtype: str) -> str:
    name = {"bool": "uint8", "complex64": "float32"}.get(dtype, dtype).title()
    return f"Tensor<{'Big' if name.endswith('nt64') else ''}{name}Array>"
