"""Qualcomm's NPU, through ONNX Runtime's QNN provider, in a side environment."""

from __future__ import annotations

import platform
from dataclasses import replace
from pathlib import Path

from jaxcross.converters.columns.runtime import FLOAT16, Restrictions, Runtime, with_fixed_sizes
from jaxcross.converters.exporters.onnx.format import FORMAT, OPSET
from jaxcross.converters.exporters.precisions import floor_options
from jaxcross.converters.loaders import onnxruntime as loader
from jaxcross.converters.loaders.session import Facts, Settings
from jaxcross.converters.options import ColumnOption, OptionValues
from jaxcross.converters.placement import RunLocation
from jaxcross.converters.runtimes import onnx_files
from jaxcross.converters.runtimes.causes import onnxruntime_cause
from jaxcross.converters.runtimes.hosts.environment import InEnvironment, PinnedRelease

_RELEASE = PinnedRelease(
    "onnxruntime-qnn",
    "2.7.0",
    "onnxruntime_qnn",
    also=("onnxruntime==1.32.0",),
    terms="Its NPU library is under Qualcomm's AI Stack License, which you accept by using it: "
    "see Qualcomm_LICENSE.pdf there.",
    only_on=("Linux x86_64", "Linux aarch64"),
)
# Each chip's number in QNN, and the version of its Hexagon NPU.
_SOCS = {
    "sm8450": (36, 69),
    "sm8550": (43, 73),
    "sm8650": (57, 75),
    "sm8750": (69, 79),
    "sm8850": (87, 81),
    "sc8380xp": (60, 73),
}
SOC = ColumnOption("sm8650", "The Snapdragon chip to compile for.", tuple(_SOCS), name="soc")


def _settings(values: OptionValues) -> Settings:
    """Names the chip, without which the library computes more exactly than any NPU does."""
    model, version = map(str, _SOCS[values[SOC]])
    options = ("backend_type", "htp"), ("soc_model", model), ("htp_arch", version)
    return Settings(provider="QNN", provider_options=options)


def _restrictions(values: OptionValues) -> Restrictions:
    from jaxcross.converters.exporters.onnx import qnn

    return Restrictions(
        pipeline=qnn.restrict_pipeline,
        abilities=qnn.restrict_abilities,
        hazards=(qnn.LOSES_NAN,),
        static_only=NPU.title,
    )


def _where(folder: Path, facts: Facts) -> RunLocation:
    return replace(onnx_files.where(folder, facts), adapter="Hexagon NPU", accelerator="NPU")


NPU = Runtime(
    name="qnn",
    format=with_fixed_sizes(FORMAT),
    title="Qualcomm's NPU",
    description="by ONNX Runtime in Qualcomm's NPU library, which computes floats in 16 bits",
    host=lambda values: InEnvironment(loader, _RELEASE),
    settings=_settings,
    restrictions=_restrictions,
    options=(replace(OPSET, default=23), SOC, *floor_options(FLOAT16.min_snr_db or 0)),
    where=_where,
    cause=onnxruntime_cause,
    gpu=True,
    emulated=lambda: platform.machine() == "x86_64",  # There the library simulates the NPU.
)
