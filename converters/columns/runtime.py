"""The record that describes a runtime. The records themselves are in `runtimes/`.

Like a `Format`, a record holds functions that import what they need when they are called.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from jaxcross.converters.backends import Backend
from jaxcross.converters.exporters.format import Format
from jaxcross.converters.exporters.precisions import STATIC_INT8
from jaxcross.converters.loaders.session import Facts, Settings
from jaxcross.converters.options import ColumnOption, OptionValues
from jaxcross.converters.placement import RunLocation
from jaxcross.converters.program import Program
from jaxcross.converters.runtimes.hosts.host import Host
from jaxcross.converters.stateful import StatefulProgram
from jaxcross.converters.tokenizer import Tokenizer

if TYPE_CHECKING:
    from jaxcross.converters.columns.profilers.calls import Profiler
    from jaxcross.converters.passes.hazards import Hazard
    from jaxcross.converters.passes.pipeline import Pipeline
    from jaxcross.converters.quantising.abilities import Abilities

T = TypeVar("T")

FLOAT16 = ColumnOption(
    False,
    "Has the GPU store and compute floats in 16 bits, as phones do, and the cell judged as lossy.",
    lossy=(True,),
    name="float16",
    min_snr_db=36.0,  # One rounding gives 66 dB, and every sum rounds: allow for a thousand.
)


def _unchanged(value: T) -> T:
    return value


def with_fixed_sizes(usual: Format) -> Format:
    """Adapts a format to a runtime with no dynamic sizes: streams take one step, int8 is static.

    The runtime's loader must be in Python, since that is what feeds a stream step by step.
    """

    def adapt(program: Program | StatefulProgram, _: OptionValues) -> Program | StatefulProgram:
        from jaxcross.converters.exporters.streams import one_step_a_call

        return one_step_a_call(program)

    return replace(usual, adapt=adapt, precisions=(STATIC_INT8,))


@dataclass(frozen=True)
class Restrictions:
    """How a file for one runtime must differ from the format's usual file.

    Attributes:
        pipeline: Adds the runtime's workarounds to the format's pipeline, and removes the kernels
            that it lacks. An op without a kernel is decomposed into others, or else refused.
        with_state: Further changes the pipeline for a model with state.
        abilities: Removes the integer kernels that the runtime lacks.
        hazards: Where the runtime differs from JAX on values that no file can rule out.
        static_only: If the runtime has no dynamic sizes, its name for the error message.
    """

    pipeline: Callable[[Pipeline], Pipeline] = _unchanged
    with_state: Callable[[Pipeline], Pipeline] = _unchanged
    abilities: Callable[[Abilities], Abilities] = _unchanged
    hazards: Sequence[Hazard] = ()
    static_only: str = ""


@dataclass(frozen=True)
class Runtime:
    """A library that runs a format's files, and the place where it does so.

    Attributes:
        name: The part of a column's name after the `@`. Empty for the format's usual runtime.
        title: The runtime's name in reports, such as `WebGPU`.
        description: Completes "run ..." in the report.
        host: Returns the runtime's loader and the process that it runs in.
        settings: Returns what the loader is told of the column's options.
        requires: The libraries that the worker needs, beside those of the format.
        restrictions: Returns how the file must be written for this runtime.
        options: The options that every column of this runtime has. One that has the name of a
            format's option replaces it.
        where: Reads, from the artifact and the host's facts, which device ran which ops.
        profiler: Returns the runtime's profiler, which serves if the host is the worker itself.
        cause: Cuts one of the runtime's errors down to its cause, or returns None.
        gpu: Whether the runtime computes on a GPU, which promises nothing of NaN.
        emulated: Tells whether this CPU emulates the device. Such a cell is never timed, and
            its time limit holds for each call.
        shares_file: Whether its float file is the same as that of the other runtimes that say
            so. A run then converts it once for all of them.
        is_client: Whether the runtime takes only a `LanguageModel`, and generates text from it.
        check_tokenizer: Raises a ValueError for a tokenizer that such a client cannot read.
        in_release: Returns the runtime of a column such as `onnx@1.17.3`, given the version.
    """

    name: str
    format: Format
    title: str
    description: str
    host: Callable[[OptionValues], Host]
    settings: Callable[[OptionValues], Settings] = lambda values: Settings()
    requires: tuple[Backend, ...] = ()
    restrictions: Callable[[OptionValues], Restrictions] = lambda values: Restrictions()
    options: tuple[ColumnOption[Any], ...] = ()
    where: Callable[[Path, Facts], RunLocation] | None = None
    profiler: Callable[[], Profiler | None] = lambda: None
    cause: Callable[[BaseException], str | None] = lambda error: None
    gpu: bool = False
    emulated: Callable[[], bool] = lambda: False
    shares_file: bool = False
    is_client: bool = False
    check_tokenizer: Callable[[Tokenizer], None] = lambda tokenizer: None
    in_release: Callable[[str], Runtime] | None = None
