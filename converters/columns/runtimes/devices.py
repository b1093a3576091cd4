"""ONNX Runtime and LiteRT on a device: an Arm core, or the user's own machine over ssh."""

from __future__ import annotations

from dataclasses import replace

from jaxcross.converters.backends import LITERT, ONNX_RUNTIME, Backend
from jaxcross.converters.columns.runtime import Runtime
from jaxcross.converters.columns.runtimes import litert, onnxruntime
from jaxcross.converters.loaders import litert as litert_loader
from jaxcross.converters.loaders import onnxruntime as onnx_loader
from jaxcross.converters.loaders.session import Loader
from jaxcross.converters.options import ColumnOption, OptionValues
from jaxcross.converters.runtimes.hosts.arm64 import is_native, on_arm64
from jaxcross.converters.runtimes.hosts.device import OverSsh
from jaxcross.converters.runtimes.hosts.emulator import CORES
from jaxcross.converters.runtimes.hosts.host import Host
from jaxcross.converters.runtimes.remote.ssh import read_destination

CORE = ColumnOption(
    "cortex-a76", "The core to emulate. An Arm machine uses its own.", tuple(CORES), name="cpu"
)
HOST = ColumnOption(
    "", "USER@MACHINE: runs the file there, over ssh.", read=read_destination, name="host"
)


def _with_host_option(usual: Runtime, loader: Loader, library: Backend) -> Runtime:
    def host(values: OptionValues) -> Host:
        return OverSsh(loader, library, values[HOST]) if values[HOST] else usual.host(values)

    return replace(usual, host=host, options=(*usual.options, HOST))


def _on_arm64(usual: Runtime, loader: Loader, library: Backend) -> Runtime:
    return replace(
        usual,
        name="arm64",
        title=f"{usual.title} on Arm64",
        description=f"in the aarch64 build of {library.distribution}: under qemu, or natively on "
        "an Arm machine",
        host=lambda values: on_arm64(loader, library, values[CORE]),
        options=(CORE,),
        emulated=lambda: not is_native(),
    )


ONNX_CPU = _with_host_option(onnxruntime.CPU, onnx_loader, ONNX_RUNTIME)
ONNX_ARM64 = _on_arm64(onnxruntime.CPU, onnx_loader, ONNX_RUNTIME)
LITERT_CPU = _with_host_option(litert.CPU, litert_loader, LITERT)
LITERT_ARM64 = _on_arm64(litert.CPU, litert_loader, LITERT)
