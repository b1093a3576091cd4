import json
import math
from pathlib import Path

import jsonschema
import numpy as np
import pytest

from jaxcross.reports import files, store
from jaxcross.reports.errors import ReportError
from jaxcross.reports.former_names import FORMER_NAMES
from jaxcross.reports.results import Accuracy, Candidate, Finding, SearchResult, Status
from tests.reports.samples import cell, run_of, varied

pytestmark = pytest.mark.quick

SCHEMA = Path(__file__).parents[2] / "docs/results.schema.json"
VERSION_1 = Path(__file__).with_name("data") / "results_v1.json"
CELL = '{"example": "m", "converter": "c", "status": "pass", "message": ""}'


def minimal(*cells, more=""):
    head = '"format_version": 1, "generated_at": "...", "environment": {}'
    return f'{{{head}, {more}"cells": [{", ".join(cells)}]}}'


@pytest.fixture
def load(tmp_path):
    def load(text, encoding="utf-8"):
        (tmp_path / "r.json").write_text(text, encoding)
        return store.load(tmp_path / "r.json")

    return load


def test_results_and_cells_come_back_as_they_went(load):
    results = varied()
    assert load(store.dumps(results)) == results
    assert (
        tuple(store.cell_from_json(store.cell_to_json(c)) for c in results.cells) == results.cells
    )


def test_whatever_a_worker_reports_is_stored_as_strict_json(load):
    accuracy = Accuracy(math.inf, math.nan, np.float32(0.5))
    finding = Finding("", layer_errors=(("a", math.inf),))
    wild = cell(message="\udcff\x00", accuracy=accuracy, findings=(finding,))
    (back,) = load(store.dumps(run_of(wild))).cells
    assert (back.message, back.accuracy) == ("\\udcff\x00", Accuracy(None, None, 0.5))
    assert back.findings[0].layer_errors[0][1] > 1e300


def test_numpys_booleans_and_integers_load_again(load):
    search = SearchResult("", (Candidate("a", np.int64(9), 1.0, 0.5, np.False_),), (), 1.0)
    assert load(store.dumps(run_of(cell(search=search)))).cells[0].search == search


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_minimal_form_loads(load, encoding):
    results = load(minimal(CELL, CELL.replace('"m"', '"n"'), more='"later": 1, '), encoding)
    assert [row.name for row in results.examples] == ["m", "n"]
    assert [column.name for column in results.converters] == ["c"]
    assert results.complete


def test_a_file_that_has_lost_a_cell_is_incomplete(load):
    results = load(minimal(CELL, more='"examples": [{"name": "m"}, {"name": "n"}], '))
    assert (results.complete, results.incomplete_reason) == (
        False,
        "The results file lacks 1 cell.",
    )


DAMAGED = {
    "it is empty": " \n",
    "cut short": minimal(CELL)[:-9],
    "no format_version": "[]",
    "no cells": '{"format_version": 1}',
    "not a whole number": '{"format_version": true}',
    "format version 2.*Upgrade": '{"format_version": 2, "cells": "anything"}',
    r"cells\[0\]\.status.*found 'PASS'": minimal(CELL.replace("pass", "PASS")),
    r"cells\[0\]\.example: Field required": minimal('{"converter": "c", "status": "pass"}'),
    "complete: Input should be a valid boolean": minimal(CELL, more='"complete": "no", '),
    r"the cell \('m', 'c'\) is in it more than once": minimal(CELL, CELL),
    "the key 'cells'": minimal(CELL, more='"cells": [], '),
    "NaN": minimal(CELL, more='"x": NaN, '),
    "1e999": minimal(CELL, more='"x": 1e999, '),
    "nested too deeply": "[" * 100_000,
    "is nested too deeply": minimal(CELL, more=f'"x": {"[" * 400}{"]" * 400}, '),
    "no shard 3/2": minimal(CELL, more='"run": {"shard": {"index": 3, "count": 2}}, '),
    "over 1,000,000 cells": minimal(
        *(f'{{"example": "{i}", "converter": "{i}", "status": "pass"}}' for i in range(1001))
    ),
}


@pytest.mark.parametrize("cause", DAMAGED)
def test_a_damaged_file_is_refused_with_its_name_and_the_cause(load, cause):
    with pytest.raises(ReportError, match=rf"r\.json.*{cause}"):
        load(DAMAGED[cause])


def test_too_large_a_file_is_refused(load, monkeypatch):
    monkeypatch.setattr(files, "MAX_INPUT_BYTES", 50)
    with pytest.raises(ReportError, match="too large"):
        load(minimal(CELL))


def test_a_damaged_cache_entry_is_refused():
    with pytest.raises(ReportError, match="status"):
        store.cell_from_json({"example": "m", "converter": "c"})


@pytest.mark.parametrize("sample", [VERSION_1, VERSION_1.with_stem("results_v1_rows")])
def test_every_field_of_format_version_1_is_still_read(sample):
    def holds(new, old):
        if isinstance(old, dict):
            return all(key in new and holds(new[key], value) for key, value in old.items())
        if isinstance(old, list):
            return len(new) == len(old) and all(map(holds, new, old))
        return new in (old, FORMER_NAMES.get(old, old))

    results = store.load(sample)
    assert holds(json.loads(store.dumps(results)), json.loads(sample.read_text()))
    assert results.cells[0].status is Status.PASS


def test_the_schema_takes_our_files_and_refuses_others():
    schema = json.loads(SCHEMA.read_text())
    jsonschema.Draft202012Validator.check_schema(schema)
    validator = jsonschema.Draft202012Validator(schema)
    for text in (store.dumps(varied()), VERSION_1.read_text(), minimal(CELL)):
        validator.validate(json.loads(text))
    for text in ('{"format_version": 2, "cells": []}', minimal(CELL.replace("pass", "ok")), "{}"):
        assert not validator.is_valid(json.loads(text))
