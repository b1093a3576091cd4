"""The records of a run. results.json holds exactly these, and every report is made from them."""

from __future__ import annotations

import enum
from dataclasses import dataclass, field

FORMAT_VERSION = 1


class Status(enum.StrEnum):
    """The verdict on one cell."""

    PASS = "pass"
    CONVERTED = "converted"
    MISMATCH = "mismatch"
    CONVERT_ERROR = "convert_error"
    RUN_ERROR = "run_error"
    CRASH = "crash"
    TIMEOUT = "timeout"
    MODEL_ERROR = "model_error"
    UNAVAILABLE = "unavailable"

    @property
    def is_ok(self) -> bool:
        """Whether `--fail_on_error` accepts the status."""
        return self in (Status.PASS, Status.CONVERTED)

    @property
    def blames_converter(self) -> bool:
        """Whether the table shows the status as NO."""
        return not self.is_ok and self not in (Status.MODEL_ERROR, Status.UNAVAILABLE)


@dataclass(frozen=True)
class Accuracy:
    """How far the converted model's float outputs lie from JAX's, at worst over the trials.

    Every number is finite, or None if it cannot be computed.

    Attributes:
        max_abs_error: The largest difference of one element.
        error_ratio: The largest difference as a multiple of its tolerance. Up to 1 passes. A
            cell that passes above 1 was cleared as rounding, or is lossy.
        snr_db: Signal-to-noise ratio of the worst output, at most 300 (equal outputs).
        cosine: Cosine similarity of the worst output.
        top1: The share of rows whose largest element is the same as JAX's.
        min_snr_db: The floor that a lossy converter is judged by. None if it is not lossy.
        near_ties: The most integers in one output that fell on the other side of a near tie.
        agreement: In a lossy cell, the share of integers that equal JAX's, in the worst of the
            outputs that come from floats.
        varying_snr_db: In a lossy cell, the worst output's ratio against only what varies with the
            input. `snr_db` is against its whole size, offsets included.
    """

    max_abs_error: float | None = None
    error_ratio: float | None = None
    snr_db: float | None = None
    cosine: float | None = None
    top1: float | None = None
    min_snr_db: float | None = None
    near_ties: int | None = None
    agreement: float | None = None
    varying_snr_db: float | None = None


@dataclass(frozen=True)
class Element:
    """An element that differs most from JAX's. The values are text, since JSON has no NaN.

    Attributes:
        output: The output's path, such as `output['logits']`.
        error_ratio: The error as a multiple of the tolerance. None where no tolerance applies.
    """

    output: str
    index: tuple[int, ...]
    expected: str
    found: str
    error_ratio: float | None = None


@dataclass(frozen=True)
class MetricResult:
    """A model's own metric, on batches that the file was neither calibrated nor tuned on.

    Attributes:
        reference: JAX's value. `value` is the file's, and `limit` the worst that passes.
        samples: How many scores each of the two values is the mean of.
        margin: Half the width of a 95% interval for the difference. None for a single score.
        also: A second metric that the file must keep to, as a language model has.
    """

    name: str
    reference: float
    value: float
    limit: float
    samples: int
    margin: float | None = None
    higher_is_better: bool = True
    also: MetricResult | None = None

    @property
    def with_others(self) -> list[MetricResult]:
        """This result, and then those of the further metrics in `also`."""
        return [self, *(self.also.with_others if self.also else ())]

    @property
    def drop(self) -> float:
        """How much worse than JAX the file is."""
        return (self.reference - self.value) * (1 if self.higher_is_better else -1)

    @property
    def room(self) -> float:
        """How much better than the limit the file is. A mean exactly at the limit passes."""
        room = (self.value - self.limit) * (1 if self.higher_is_better else -1)
        return 0.0 if abs(room) <= 1e-12 * abs(self.limit) else room


@dataclass(frozen=True)
class KeptLayer:
    """A layer that has more bits than its column's. `source` is its `file.py:LINE`."""

    name: str
    precision: str
    reason: str
    source: str = ""


@dataclass(frozen=True)
class Quantisation:
    """What jaxcross's own quantiser did.

    Attributes:
        weights: The share of the float weights' bytes that is stored in each precision.
        multiply_adds: The share of multiply-adds in each precision. A loop's body counts once.
        float_bytes: The float file's size. For a large model it is estimated from the bytes saved.
        calibration_batches: How many batches set the scales of the activations.
        float_ops: With `integer_io`, the ops that still compute in floats.
    """

    weights: dict[str, float]
    multiply_adds: dict[str, float]
    kept: tuple[KeptLayer, ...]
    float_bytes: int
    calibration_batches: int = 0
    float_ops: tuple[str, ...] = ()


@dataclass(frozen=True)
class Candidate:
    """A recipe that a search tried, with the time of a batch and the metric on the tuning ones."""

    title: str
    artifact_bytes: int
    seconds: float
    value: float
    meets: bool
    chosen: bool = False


@dataclass(frozen=True)
class Sensitivity:
    """A layer, its share of the errors that layers cause alone, and the precision that it got."""

    name: str
    source: str
    share: float
    precision: str


@dataclass(frozen=True)
class SearchResult:
    """What `jaxcross search` found.

    Attributes:
        recipe: The text of the best recipe or, if none meets the limit, of the closest.
        cut_short: Whether the search ended at its time limit.
    """

    recipe: str
    candidates: tuple[Candidate, ...]
    sensitive: tuple[Sensitivity, ...]
    seconds: float
    cut_short: bool = False


@dataclass(frozen=True)
class EntryTiming:
    """An entry point of a stateful model: how often the first trial calls it, and a call's time."""

    name: str
    calls: int
    median_seconds: float


@dataclass(frozen=True)
class Timing:
    """What `--benchmark` measures, in a new process, on the first trial's inputs.

    Attributes:
        load_seconds: Loading the artifact. For JAX, nothing.
        first_call_seconds: The first call, with whatever it compiles.
        median_seconds: The median latency after warm-up.
        p25_seconds: With `p75_seconds`, the spread. Cells whose spreads overlap are not ranked.
        p95_seconds: The 95th percentile.
        calls: How many calls were timed.
        peak_memory_bytes: The most memory that loading and running added to the process.
        jax_ratio: The median over jitted JAX's median in the same run.
        entries: A stateful model's entry points. The figures above are of the one called most.
        first_output_seconds: For such a model, from a trial's start to its first output.
    """

    load_seconds: float
    first_call_seconds: float
    median_seconds: float
    p25_seconds: float
    p75_seconds: float
    p95_seconds: float
    calls: int
    peak_memory_bytes: int
    jax_ratio: float | None = None
    entries: tuple[EntryTiming, ...] = ()
    first_output_seconds: float | None = None


@dataclass(frozen=True)
class SlowCall:
    """An entry point that is far slower than JAX's, or that copies the state.

    Attributes:
        entry: Empty for a plain model.
        seconds: A call's time, and `jax_seconds` JAX's. None unless it is over five times that.
        copied_bytes: The size of the leaves that each call copies whole and changes little of.
    """

    entry: str = ""
    seconds: float | None = None
    jax_seconds: float | None = None
    copied_bytes: int = 0


@dataclass(frozen=True)
class LineTime:
    """A source line's share of a call's time, by the runtime's own profiler.

    Attributes:
        source: The user's `file.py:LINE`. Empty for the ops that come from no line.
        ops: The kinds of op that take most of that share.
        entry: Empty for a plain model.
    """

    source: str
    share: float
    ops: tuple[str, ...] = ()
    entry: str = ""


@dataclass(frozen=True)
class Fallback:
    """Ops of one kind and one line that an accelerator left to the CPU.

    Attributes:
        op: The op's name in the file's format.
        source: The user's `file.py:LINE`, where known. `module` is the first op's module path.
    """

    op: str
    count: int = 1
    source: str = ""
    module: str = ""


@dataclass(frozen=True)
class Placement:
    """Where a file ran, and what it needs.

    Attributes:
        adapter: The GPU's name, or on the CPU that of the kernels, such as `XNNPACK`.
        gpu: Whether the column is a GPU's.
        software: Whether the CPU stood in for that GPU. Such a cell is never timed.
        delegated: The share of the file's ops that the adapter ran. None if it does not tell.
        fallbacks: The ops that the adapter did not run.
        oldest_runtime: The first release with every op that the file declares, such as
            `onnxruntime 1.17`.
        backend: The TensorFlow.js back end that ran the file: wasm, cpu, webgl or webgpu.
        accelerator: `NPU`, or `provider` for an execution provider that the user chose.
        arena_bytes: On a microcontroller, the least RAM in which the model loads.
        flash_bytes: On a microcontroller, the size of the model's files, without the kernels' code.
    """

    adapter: str = ""
    gpu: bool = False
    software: bool = False
    delegated: float | None = None
    fallbacks: tuple[Fallback, ...] = ()
    oldest_runtime: str = ""
    backend: str = ""
    accelerator: str = ""
    arena_bytes: int | None = None
    flash_bytes: int | None = None

    @property
    def is_accelerated(self) -> bool:
        """Whether the file was meant to run off the CPU. Only then is a fallback a caveat."""
        return self.gpu or bool(self.accelerator)

    @property
    def falls_back(self) -> bool:
        """Whether an accelerator left any op to the CPU."""
        return self.is_accelerated and (bool(self.fallbacks) or self.delegated not in (None, 1))


@dataclass(frozen=True)
class Culprit:
    """An operation in the smallest part of a program that still fails.

    Attributes:
        primitive: The JAX primitive's name.
        signature: The parameters, and the shapes and dtypes of the operands and results.
        source: The user's `file.py:LINE`.
        module: The Flax module path.
    """

    primitive: str
    signature: str = ""
    source: str = ""
    module: str = ""


@dataclass(frozen=True)
class Finding:
    """A cause of a failure, as `explain` found it.

    Attributes:
        summary: A sentence or two.
        culprits: The operations at fault. Several if only their combination fails, and none if
            the error builds up or the search did not finish.
        repro: The script that shows it, relative to results.json.
        layer_errors: Where error builds up: (layer, error as a multiple of the tolerance).
    """

    summary: str
    culprits: tuple[Culprit, ...] = ()
    repro: str | None = None
    layer_errors: tuple[tuple[str, float], ...] = ()


class CaveatKind(enum.StrEnum):
    """The kinds of caveat that this release gives."""

    PROBE = "probe"  # The file differs from JAX on floats beyond the example's.
    WEIGHTS = "weights"  # The file differs once weights that look untrained are replaced.
    BRANCH = "branch"  # No trial took one of the model's branches.
    CALIBRATION = "calibration"  # Calibrated on drawn inputs, or on the trials themselves.
    SIZE = "size"  # A lossy file is hardly smaller than the float one.
    SAMPLES = "samples"  # The metric's margin reaches past its limit, or there are few samples.
    NOISE = "noise"  # A lossy file has noise that a metric might mind, and no metric judges it.
    DRIFT = "drift"  # The error of a lossy file with state was still growing when the run ended.
    FLOAT_OPS = "float_ops"  # A file that was to be all integers is not.
    FALLBACK = "fallback"  # An accelerator left some ops to the CPU.
    UNCHECKED = "unchecked"  # One of the checks could not be made.
    RUNTIME = "runtime"  # The model has an op that this runtime computes otherwise on some values.


class FaultKind(enum.StrEnum):
    """The ways in which a converted model can go wrong."""

    VALUES = "values"  # Some elements differ, or a lossy file has too much noise.
    SHAPE = "shape"
    DTYPE = "dtype"
    COUNT = "count"  # There are more or fewer outputs than JAX's.
    TYPE = "type"  # The runner returned no list of arrays.
    DRIFT = "drift"  # Each call is right alone, and an error grew through the state.
    ERROR = "error"  # The converter or the runtime raised, crashed or hung.
    TEXT = "text"  # A language model's logits are right, and its client fails on text.


def call_label(trial: str, step: int | None = None, entry: str = "") -> str:
    """Names a call in messages, such as `trial 2 (b=1)` or `trial 1, step 7 (decode)`."""
    return trial if step is None else f"{trial}, step {step} ({entry})"


@dataclass(frozen=True)
class Fault:
    """Where and how a converted model went wrong.

    Attributes:
        kind: A `FaultKind`. Later releases may add kinds.
        detail: What went wrong, without the place.
        trial: The label of the trial or probe. Empty if no single one is at fault.
        step: The number of the call within its trial, from 1. None for a plain model.
        entry: The entry point. Empty for a plain model.
        output: The path of the output, or of the leaf of the state.
        remarks: Further lines of the message.
    """

    kind: str
    detail: str = ""
    trial: str = ""
    step: int | None = None
    entry: str = ""
    output: str = ""
    remarks: tuple[str, ...] = ()

    @property
    def call(self) -> str:
        """The label of the call that went wrong. Empty if no single one did."""
        return call_label(self.trial, self.step, self.entry)

    @property
    def message(self) -> str:
        """The fault in words."""
        if self.kind == FaultKind.ERROR:
            place = self.call or (self.entry and f"the entry point {self.entry}")
            opening = place and f"In {place}: "
        else:
            opening = self.call and f"In {self.call}, "
        return "\n".join([opening + self.detail, *self.remarks])


@dataclass(frozen=True)
class Caveat:
    """A concrete reason not to rely on a cell that passed its trials.

    Attributes:
        kind: A `CaveatKind`. Later releases may add kinds.
        fault: The difference or error behind a `probe` or `weights` caveat.
        places: The branches and loops that a `branch` caveat is about.
    """

    kind: str
    message: str
    fault: Fault | None = None
    places: tuple[Culprit, ...] = ()


@dataclass(frozen=True)
class CellResult:
    """The result of one example with one converter.

    Attributes:
        message: The cause, cut to what matters. Empty for a pass.
        notes: Remarks, such as a weak check or the device that ran it.
        traceback: The whole traceback, where something was raised.
        log: The cell's full log, relative to results.json.
        artifact: The kept artifact's folder, relative to results.json.
        cached: Whether it was reused from an earlier run.
        seconds: The time that the cell took in its worker.
        caveats: Only a `pass` has any.
        metric: The model's own, where that decided a lossy cell.
        worst_elements: Of a mismatch, in the trial and the output that its message names.
        fault: Where a failed cell went wrong, if it is known. The message holds its words.
        exit_code: How the worker of a `crash` ended, if it is known. It is negative for a signal.
        slow: The entry points of a `pass` that are slow. The notes hold their words.
        profile: The lines that take the most time, if the cell is slow or `--benchmark` timed it.
    """

    example: str
    converter: str
    status: Status
    message: str = ""
    notes: tuple[str, ...] = ()
    traceback: str = ""
    log: str | None = None
    artifact: str | None = None
    cached: bool = False
    seconds: float | None = None
    convert_seconds: float | None = None
    artifact_bytes: int | None = None
    accuracy: Accuracy | None = None
    timing: Timing | None = None
    findings: tuple[Finding, ...] = ()
    caveats: tuple[Caveat, ...] = ()
    metric: MetricResult | None = None
    quantisation: Quantisation | None = None
    search: SearchResult | None = None
    placement: Placement | None = None
    worst_elements: tuple[Element, ...] = ()
    fault: Fault | None = None
    exit_code: int | None = None
    slow: tuple[SlowCall, ...] = ()
    profile: tuple[LineTime, ...] = ()

    @property
    def cause(self) -> str:
        """The error that the converter or the runtime raised, without its place, or else ""."""
        return self.fault.detail if self.fault and self.fault.kind == FaultKind.ERROR else ""

    @property
    def error_grows(self) -> bool:
        """Whether each call is right alone, and an error grew through the state."""
        return self.fault is not None and self.fault.kind == FaultKind.DRIFT


@dataclass(frozen=True)
class CheckpointInfo:
    """Where a row's weights came from. The digest is SHA-256 over the restored arrays."""

    location: str
    digest: str
    step: int | float | None = None


@dataclass(frozen=True)
class Tensor:
    """An input or an output of a model.

    Attributes:
        path: The tensor's place in the model's pytrees, such as `inputs[0]['image']`.
        shape: Sizes, with symbolic ones as text such as `4*b`.
        dtype: The tensor's dtype in JAX.
    """

    path: str
    shape: tuple[int | str, ...]
    dtype: str


@dataclass(frozen=True)
class Signature:
    """A row's inputs and outputs, in the order in which a converted model has them."""

    inputs: tuple[Tensor, ...] = ()
    outputs: tuple[Tensor, ...] = ()


@dataclass(frozen=True)
class ModelInfo:
    """The model that the rows of one example share, as far as merging must compare it.

    Attributes:
        program_digest: A digest of the program at the example's shapes, and of the tolerances.
            Empty for a built-in model, and for one that cannot be traced.
        weights_digest: A digest of the weights, and of the arrays that the program closes over.
        weights_checksum: A sum over the same arrays, which another CPU's rounding barely moves.
    """

    example: str
    program_digest: str = ""
    weights_digest: str = ""
    weights_checksum: float | None = None


@dataclass(frozen=True)
class ExampleInfo:
    """A row of the matrix.

    Attributes:
        select: The flags that select this row alone, unquoted. Empty means `--examples=NAME`.
        trials: What each trial was, such as `b=1`.
        weight_bytes: The size of the model's weights.
        jax_timing: Jitted JAX under `--benchmark`.
        registered: The row's name without the step, where `--checkpoint_step=all` has added one.
        signature: None if the row could not be traced.
        model: None if the model could not be built.
        inputs_digest: A digest of the file of `--inputs`. Empty without that flag.
    """

    name: str
    select: tuple[str, ...] = ()
    trials: tuple[str, ...] = ()
    weight_bytes: int | None = None
    checkpoint: CheckpointInfo | None = None
    jax_timing: Timing | None = None
    registered: str = ""
    signature: Signature | None = None
    model: ModelInfo | None = None
    inputs_digest: str = ""


@dataclass(frozen=True)
class OptionInfo:
    """An option of a converter, with the value that it had in the run."""

    name: str
    value: str
    help: str = ""


@dataclass(frozen=True)
class ConverterInfo:
    """A column of the matrix.

    Attributes:
        description: Markdown: the converter's docstring.
        code_digest: A digest of a plugin's source files, apart from harness files.
        format: The format that the column writes, such as `onnx`. Empty for a plugin, whose
            parts the reports take from its name.
        precision: The column's precision, such as `int8`. Empty for the model's own.
        runtime: The column's runtime, such as `webgpu`. Empty for the format's usual one.
        format_title: The format in words, such as `ONNX`.
        runtime_title: The runtime in words, such as `ONNX Runtime 1.17.3`.
        route: The other project's converter that writes the file. Empty for jaxcross's own.
        searchable: Whether `jaxcross search` can look for a recipe for this column.
        former_name: The name under which an earlier release stored the column, if it was another.
    """

    name: str
    description: str = ""
    options: tuple[OptionInfo, ...] = ()
    lossy: bool = False
    code_digest: str = ""
    format: str = ""
    precision: str = ""
    runtime: str = ""
    format_title: str = ""
    runtime_title: str = ""
    route: str = ""
    searchable: bool = False
    former_name: str = ""


@dataclass(frozen=True)
class Environment:
    """The machine and what is installed on it.

    Attributes:
        libraries: Each library's version, by name.
        code_digest: A digest of jaxcross's own code, with its built-in models.
    """

    jaxcross: str = ""
    python: str = ""
    platform: str = ""
    cpu: str = ""
    cores: int | None = None
    libraries: dict[str, str] = field(default_factory=dict)
    code_digest: str = ""


@dataclass(frozen=True)
class Shard:
    """Which part of a sharded run this is. `all_examples` are the rows of the whole, in order."""

    index: int
    count: int
    all_examples: tuple[str, ...] = ()


@dataclass(frozen=True)
class SourceInfo:
    """Where rows come from: a harness file, or jaxcross and its installed plugins.

    Attributes:
        file: The file's path, relative if it is under the working directory. Empty if built in.
        function: The FUNCTION of `--harness_file=FILE:FUNCTION`.
        rows: The rows that the source gives when there is no filter.
        converters: The converters that the source registers.
        whole: Whether the run, before it was cut into shards, took these rows with no filter.
        code: The digest of the file, first, and of the user's modules that it used, by path.
    """

    file: str = ""
    function: str = ""
    rows: tuple[str, ...] = ()
    converters: tuple[str, ...] = ()
    whole: bool = False
    code: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class RunInfo:
    """How the run was made.

    Attributes:
        command: The words that rerun a cell, unquoted, less its `--examples` and `--converters`.
        threads: The threads that each runtime had under `--benchmark`.
        seconds: The run's wall time.
        peak_worker_bytes: The most memory that one worker held, with its child processes.
        registered_examples: Every row that could have been selected, to tell a stale baseline
            entry from one outside the selection. `registered_converters` likewise.
    """

    command: tuple[str, ...] = ("jaxcross",)
    seed: int = 0
    trials: int | None = None
    jobs: int | None = None
    threads: int | None = None
    seconds: float | None = None
    peak_worker_bytes: int | None = None
    shard: Shard | None = None
    registered_examples: tuple[str, ...] = ()
    registered_converters: tuple[str, ...] = ()
    sources: tuple[SourceInfo, ...] = ()


class ChangeKind(enum.StrEnum):
    """A way in which a run can differ from its baseline, the gravest first."""

    NEW_FAILURE = "new_failure"
    OTHER_FAILURE = "other_failure"
    UNAVAILABLE = "unavailable"
    NO_RESULT = "no_result"
    DROPPED_CONVERTER = "dropped_converter"
    VANISHED_ROW = "vanished_row"
    CHANGED_SIGNATURE = "changed_signature"
    OVER_BUDGET = "over_budget"
    NEW_CAVEAT = "new_caveat"
    UNEXPECTED_PASS = "unexpected_pass"
    LOST_CAVEAT = "lost_caveat"
    STALE_ENTRY = "stale_entry"
    UNMEASURED_BUDGET = "unmeasured_budget"

    @property
    def label(self) -> str:
        """The kind in words, such as `new failure`."""
        return self.replace("_", " ")


@dataclass(frozen=True)
class Change:
    """A difference from the baseline.

    For a stale entry the names are the entry's own. A change of a whole row has no converter.
    """

    kind: ChangeKind
    example: str
    converter: str
    detail: str
    fails: bool


@dataclass(frozen=True)
class KnownFailure:
    """A cell that does not pass, just as the baseline expects."""

    example: str
    converter: str
    reason: str = ""


@dataclass(frozen=True)
class Gate:
    """How a run compares with its baseline.

    Attributes:
        baseline: The baseline's path, as the user gave it.
        update_command: The words that record this run in the baseline, unquoted.
    """

    passed: bool
    baseline: str = ""
    changes: tuple[Change, ...] = ()
    known_failures: tuple[KnownFailure, ...] = ()
    update_command: tuple[str, ...] = ()


@dataclass(frozen=True)
class Results:
    """A run. Each selected cell is in `cells` once, unless the run is incomplete.

    Attributes:
        generated_at: When the run ended, in ISO 8601 with its time zone.
        complete: False if it was interrupted, stopped by `--fail_fast`, or merged from parts
            that do not make a whole. `incomplete_reason` then says which.
        examples: The selected rows, in order.
        converters: The selected columns, in order.
        left_out: The default columns that did not run, each with why its back end is missing.
        gate: The comparison with `--baseline`, if there was one.
        written_files: The logs, and each file of the kept artifacts and reproducers, relative to
            results.json. A later run removes only these. None in older results, where it stands for
            every file that the cells name.
    """

    format_version: int = FORMAT_VERSION
    generated_at: str = ""
    environment: Environment = field(default_factory=Environment)
    run: RunInfo = field(default_factory=RunInfo)
    complete: bool = True
    incomplete_reason: str = ""
    examples: tuple[ExampleInfo, ...] = ()
    converters: tuple[ConverterInfo, ...] = ()
    left_out: dict[str, str] = field(default_factory=dict)
    cells: tuple[CellResult, ...] = ()
    gate: Gate | None = None
    written_files: tuple[str, ...] | None = None
