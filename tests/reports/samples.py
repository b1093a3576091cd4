"""Made-up results for the tests of reports."""

import dataclasses
import json
import random
from pathlib import Path
from xml.etree import ElementTree

from markdown_it import MarkdownIt

from jaxcross.reports import store
from jaxcross.reports.files import write_atomically
from jaxcross.reports.results import (
    Accuracy,
    Caveat,
    CellResult,
    CheckpointInfo,
    ConverterInfo,
    Culprit,
    Environment,
    ExampleInfo,
    Finding,
    ModelInfo,
    OptionInfo,
    Results,
    RunInfo,
    Shard,
    Signature,
    SourceInfo,
    Status,
    Tensor,
    Timing,
)

DOZEN = [
    "jax2tf_xla",
    "tensorflow",
    "tfjs",
    "jax2tflite",
    "jax2tflite+flex",
    "stablehlo",
    "jax2onnx",
    "onnx",
    "onnx@openvino",
    "iree",
    "litert+fp16",
    "litert+int8",
]
HOSTILE = "a|b `c` <b>d</b> [e](f) *g* _h_ \\| &amp; $i$ 模型 \x07"


def cell(example="m", converter="c", status="pass", **fields):
    return CellResult(example, converter, Status(status), **fields)


def doubted(example="m", converter="c", kind="probe", message="It differs on zeros."):
    """A cell that passes with a caveat."""
    return cell(example, converter, caveats=(Caveat(kind, message),))


def timing(median, spread=0.05, jax=1e-3):
    low, high = median * (1 - spread), median * (1 + spread)
    return Timing(0.02, 0.3, median, low, high, high * 1.2, 50, 30_000_000, median / jax)


def run_of(*cells, libraries=None, **fields):
    """A run whose rows and columns are those of the cells."""
    rows = tuple(dict.fromkeys(c.example for c in cells))
    columns = tuple(dict.fromkeys(c.converter for c in cells))
    defaults = {
        "generated_at": "2026-03-04T05:06:07+00:00",
        "environment": Environment(
            "0.1.0", "3.11.7", "Linux-x86_64", "Some CPU", 2, libraries or {"jax": "0.10.2"}
        ),
        "run": RunInfo(registered_examples=rows, registered_converters=columns),
        "examples": tuple(map(ExampleInfo, rows)),
        "converters": tuple(map(ConverterInfo, columns)),
    }
    return Results(cells=cells, **(defaults | fields))


LOGITS = Tensor("output['logits']", ("b", 10), "float32")
IDS = Tensor("output['ids']", ("b",), "int32")


def harness_run(*rows, file="models.py", only=None, outputs=(IDS, LOGITS), code=None):
    """A run of a harness file that gives these rows, or of `only` some. `a_1` is a row of `a`."""
    signature = Signature((Tensor("inputs[0]", ("b", 8), "float32"),), tuple(outputs))
    code = {Path(file).name: "c0de", "layers.py": "1a7e"} | (code or {})
    sources = (SourceInfo(rows=("zoo",)), SourceInfo(file, "", rows, (), not only, code))
    return run_of(
        *map(cell, only or rows),
        run=RunInfo(registered_examples=rows, registered_converters=("c",), sources=sources),
        examples=tuple(
            ExampleInfo(row, signature=signature, model=ModelInfo(row[0], "9a", "3e", 12.5))
            for row in only or rows
        ),
    )


def with_rows(results, **fields):
    """The run with these fields set in each row."""
    rows = tuple(dataclasses.replace(row, **fields) for row in results.examples)
    return dataclasses.replace(results, examples=rows)


def varied(row_count=8, columns=DOZEN):
    """A run with every status and every optional record."""
    rng = random.Random(0)
    rows = [f"zoo/net{i // 2}" + "_[(_ 4*b 4*b _)]" * (i % 2) for i in range(row_count)]
    finding = Finding(
        "The scatter is refused.",
        (Culprit("scatter-add", "f32[8,4] i32[6,1] -> f32[8,4]", "gnn.py:31", "Net/Pool_0"),),
        "repro/a/repro.py",
        tuple((f"Net/Dense_{i}", 0.01 * 2.0**i) for i in range(10)),
    )
    others = [status for status in Status if status not in (Status.PASS, Status.MODEL_ERROR)]
    cells = []
    for i, row in enumerate(rows):
        for j, column in enumerate(columns):
            lossy = column.endswith(("fp16", "int8"))
            measured = {
                "convert_seconds": rng.uniform(0.2, 3),
                "artifact_bytes": int(1e6 * (i + 1) * rng.uniform(1, 1.3) * (0.3 if lossy else 1)),
            }
            if i == 3:
                cells.append(cell(row, column, "model_error", message="TypeError: bad shapes"))
            elif (5 * i + j) % 7 == 6:
                status = others[(i + j) % len(others)]
                if status == Status.MISMATCH:
                    measured["accuracy"] = Accuracy(0.3, 4200.0, 12.0, 0.9, 0.5)
                message = f"Node number {j} ({status.upper()}) failed to prepare."
                found = (finding,) if (i, j) == (1, 1) else ()
                more = {"message": message, "log": f"logs/{i}-{j}.log", "findings": found}
                cells.append(cell(row, column, status, **more, **measured))
            else:
                ratio = 10 ** rng.uniform(1, 3) if lossy else 10 ** rng.uniform(-4, 0)
                snr = rng.uniform(25, 70) if lossy else rng.uniform(115, 140)
                measured["accuracy"] = Accuracy(
                    1e-6, ratio, snr, 0.9999, 1.0, 20.0 if lossy else None
                )
                measured["timing"] = timing(1e-3 * 2 ** (j % 5 - 1) * rng.uniform(0.7, 1.4), 0.1)
                notes = ("Weak check: the same output on every trial.",) if i == 2 else ()
                cells.append(cell(row, column, notes=notes, cached=i == 4, **measured))
    examples = [ExampleInfo(row, weight_bytes=10**6, jax_timing=timing(1e-3)) for row in rows]
    examples[0] = dataclasses.replace(examples[0], checkpoint=CheckpointInfo("s3://b/c", "ab12", 7))
    option = OptionInfo("opset", "17", "The ONNX opset.")
    converters = [
        ConverterInfo(name, f"Runs in `{name}`.", (option,), name.endswith(("fp16", "int8")))
        for name in columns
    ]
    left_out = {"coreml": "coremltools is not installed."}
    return run_of(*cells, examples=tuple(examples), converters=tuple(converters), left_out=left_out)


def shards_of(results, count):
    """The run, cut into shards."""
    names = tuple(row.name for row in results.examples)
    return [
        dataclasses.replace(
            results,
            run=dataclasses.replace(results.run, shard=Shard(index + 1, count, names)),
            examples=results.examples[index::count],
            cells=tuple(c for c in results.cells if c.example in names[index::count]),
        )
        for index in range(count)
    ]


def expect(example="m", converter="c", status="crash", **toml):
    """The text of a baseline's entry. Further keys are given as TOML."""
    keys = {"example": example, "converter": converter, "status": status}
    keys = {key: json.dumps(value) for key, value in keys.items()} | toml
    return "[[expect]]\n" + "".join(f"{key} = {value}\n" for key, value in keys.items())


class Page:
    """Markdown, rendered as GitHub would."""

    def __init__(self, markdown):
        html = MarkdownIt().enable(["table", "strikethrough"]).render(markdown)
        html = html.replace("<br>", "<br/>\n").replace("\N{NO-BREAK SPACE}", " ")
        self.root = ElementTree.fromstring(f"<page>{html}</page>")
        self.text = "".join(self.root.itertext())

    def attributes(self, tag, name):
        return [node.get(name) for node in self.root.iter(tag) if node.get(name)]

    def texts(self, tag):
        return ["".join(node.itertext()) for node in self.root.iter(tag)]

    def rows(self, *heads):
        """The rows of the tables whose header starts so, each as a dict."""
        found = []
        for table in self.root.iter("table"):
            head, *body = (["".join(c.itertext()) for c in row] for row in table.iter("tr"))
            if tuple(head[: len(heads)]) == heads:
                found += [dict(zip(head, row, strict=True)) for row in body]
        return found

    def check_anchors(self):
        ids = self.attributes("a", "id") + [t.lower().replace(" ", "-") for t in self.texts("h2")]
        assert len(set(ids)) == len(ids)
        assert {link[1:] for link in self.attributes("a", "href") if link[0] == "#"} <= set(ids)


def save(results, path):
    """Writes a results file, and beside it the logs that its cells name."""
    write_atomically(path, store.dumps(results))
    for one in results.cells:
        if one.log:
            write_atomically(Path(path).parent / one.log, f"The log of {one.example}.")
