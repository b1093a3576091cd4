import pytest

from jaxcross.reports.errors import ReportError
from jaxcross.reports.gate.read import parse_baseline, read_baseline
from tests.reports.samples import expect

BUDGET = '[[budget]]\nexample = "m"\nconverter = "c"\n'
ROW = '[[row]]\nexample = "m"\n'
GOOD = expect() + BUDGET + "min_snr_db = 3\n"  # Eight lines.


@pytest.mark.parametrize(
    ("text", "line", "cause"),
    [
        (GOOD + "[[expect]\n", 9, "not valid TOML"),
        (GOOD + 'reason = """open', 9, "not valid TOML"),
        (GOOD + expect(status="missmatch"), 12, "Did you mean 'mismatch'"),
        (GOOD + expect(status="unavailable"), 12, "Install the back end"),
        (GOOD + expect(status=[]), 12, "must not be empty"),
        (GOOD + expect(example=3), 10, "example must be text"),
        (GOOD + expect(reasons='"x"'), 13, "Did you mean 'reason'"),
        (GOOD + expect(versions='{ jax = "0.10" }'), 13, "no range"),
        (GOOD + expect(versions='">=1"'), 13, "must be a table"),
        (GOOD + expect() + "[expect.versions]\njax = 1\n", 13, "must be text"),
        (GOOD + '[[expect]]\nexample = "m"\nstatus = "crash"\n', 9, "has no converter"),
        (GOOD + BUDGET, 9, "has no max_artifact_bytes or"),
        (GOOD + BUDGET + 'max_artifact_bytes = "1,5 MB"', 12, "a size such as"),
        (GOOD + BUDGET + 'max_artifact_bytes = "1 parsec"', 12, "a size such as"),
        (GOOD + BUDGET + "max_jax_ratio = 0", 12, "above zero"),
        (GOOD + BUDGET + "min_snr_db = nan", 12, "must be a number"),
        (GOOD + BUDGET + "min_snr_db = true", 12, "must be a number"),
        (GOOD + "[[expected]]\n", 9, "Did you mean 'expect'"),
        (GOOD + expect() + "[[expect.versions]]\n", 13, "double brackets"),
        ('\n[expect]\nexample = "m"\n', 2, "double brackets"),
        (GOOD + expect(caveats='"probe"'), 13, "belong to a cell that passes"),
        (GOOD + expect(status="pass", caveats="true"), 13, "must be text"),
        (GOOD + "[[row]]\ninputs = []", 9, "has no example"),
        (GOOD + ROW + ROW, 11, "already has a .*line 9"),
        (GOOD + ROW + 'outputs = ["float32[3]"]', 11, "is not PATH: DTYPE"),
        (GOOD + ROW + "output = []", 11, "Did you mean 'outputs'"),
        (GOOD + ROW + 'default = "no"', 11, "true or false"),
        ("a = " + "[" * 5000, 1, "not valid TOML"),
    ],
    ids=lambda value: "" if len(str(value)) > 40 else value,
)
def test_a_bad_file_gets_its_line_and_cause(text, line, cause):
    with pytest.raises(ReportError, match=rf"^b\.toml:{line}: .*{cause}"):
        parse_baseline(text, "b.toml")


def test_a_header_inside_a_reason_is_text():
    baseline = parse_baseline(expect(reason='"""\n[[expect]]\n"""') + expect("n"))
    assert [(e.line, e.reason) for e in baseline.expectations] == [(1, "[[expect]]\n"), (8, "")]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_as_windows_saves_them(tmp_path, encoding):
    text = GOOD + expect("né")
    (tmp_path / "b.toml").write_text(text, encoding, newline="\r\n")
    assert read_baseline(tmp_path / "b.toml").expectations == parse_baseline(text).expectations


def test_another_encoding_is_refused_with_its_line(tmp_path):
    (tmp_path / "b.toml").write_text(GOOD + "# é", "cp1252")
    with pytest.raises(ReportError, match=r"b\.toml:9: not UTF-8"):
        read_baseline(tmp_path / "b.toml")
