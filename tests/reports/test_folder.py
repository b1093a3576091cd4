import pytest

from jaxcross.reports.errors import ReportError
from jaxcross.reports.folder import Part, fill_folder, remove_part
from jaxcross.reports.merge import merge
from jaxcross.reports.results import Finding
from jaxcross.reports.write import refuse_foreign_files, write_report
from tests.reports.samples import cell, run_of


def names_in(folder):
    return sorted(path.name for path in folder.rglob("*"))


def part_in(folder, name, **paths):
    findings = (Finding("", repro=f"repro/{name}/repro.py"),)
    paths = {"log": "logs/same.log", "artifact": f"artifacts/{name}"} | paths
    results = run_of(cell(name, findings=findings, **paths))
    write_report(results, folder)
    for path in (
        "logs/same.log",
        f"artifacts/{name}/model",
        *(f"repro/{name}/{f}" for f in ("repro.py", "data")),
    ):
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_text(name)
    return Part(folder / "results.json", results)


@pytest.mark.parametrize("output", ["merged", "a", "b"])
def test_files_come_along_and_outlast_their_parts(tmp_path, output):
    parts = [part_in(tmp_path / name, name) for name in "ab"]
    folder = tmp_path / output
    result = fill_folder(folder, merge([("", part.results) for part in parts]), parts)
    for part in parts:
        remove_part(part, folder)
    assert [path.name for path in tmp_path.iterdir()] == [output]
    assert (folder / "results.json").exists()
    for one in result.cells:
        data = one.findings[0].repro.replace("repro.py", "data")
        for path in (one.log, f"{one.artifact}/model", one.findings[0].repro, data):
            assert (folder / path).read_text() == one.example


def test_the_users_own_files_stay(tmp_path):
    part = part_in(tmp_path / "a", "a")
    for path in ("notes.txt", "logs/mine.log", "results.csv"):
        (tmp_path / "a" / path).write_text("mine")
    remove_part(part, tmp_path / "merged")
    assert names_in(tmp_path / "a") == ["logs", "mine.log", "notes.txt", "results.csv"]


@pytest.mark.parametrize(
    "path", ["../mine", "logs/../../mine", "logs/link", "src", "ABSOLUTE", "logs"]
)
def test_a_results_file_reaches_nothing_outside_our_folders(tmp_path, path):
    path = path.replace("ABSOLUTE", str(tmp_path / "mine"))
    part = part_in(tmp_path / "a", "a", log=path, artifact=path)
    for folder in (tmp_path / "mine", tmp_path / "a/src"):
        folder.mkdir()
    (tmp_path / "a/logs/link").symlink_to(tmp_path / "mine")
    fill_folder(tmp_path / "merged", part.results, [part], markdown=False)
    remove_part(part, tmp_path / "merged")
    assert names_in(tmp_path / "merged") == [
        "a",
        "data",
        "repro",
        "repro.py",
        "results.csv",
        "results.json",
    ]
    assert all((tmp_path / kept).exists() for kept in ("mine", "a/src", "a/logs/same.log"))


def test_a_new_run_replaces_the_files_of_the_one_before_and_no_others(tmp_path):
    out = part_in(tmp_path / "out", "old").path.parent
    (out / "artifacts/mine").touch()
    new = part_in(tmp_path / "new", "new")
    fill_folder(out, new.results, [new])
    assert names_in(out / "artifacts") == ["mine", "model", "new"]
    assert names_in(out / "repro") == ["data", "new", "repro.py"]
    assert (out / "logs/same.log").read_text() == "new"


def test_a_users_file_among_our_artifacts_outlives_reruns_and_merges(tmp_path):
    out, mine = tmp_path / "out", ["artifacts/a/notes", "repro/a/fixed.py"]

    def run(name):
        part = part_in(tmp_path / name, name)
        return Part(out / "results.json", fill_folder(out, part.results, [part], markdown=False))

    first = run("a")
    for name in mine:
        (out / name).write_text("mine")
    fill_folder(out, first.results, [first], markdown=False)  # Rendered again in its place.
    run("a")
    remove_part(run("b"), tmp_path / "merged")
    left = (path.relative_to(out).as_posix() for path in out.rglob("*") if path.is_file())
    assert sorted(left) == mine


@pytest.mark.parametrize("name", ["results.json", "results.csv", "badge.svg"])
def test_a_first_report_does_not_replace_a_users_file(tmp_path, name):
    (tmp_path / name).write_text("mine")
    with pytest.raises(ReportError, match=f"{name} was not written by jaxcross"):
        refuse_foreign_files(tmp_path)
    write_report(run_of(cell("a")), tmp_path)
    refuse_foreign_files(tmp_path)


def test_a_report_that_cannot_be_written_leaves_the_earlier_ones_files(tmp_path):
    out = part_in(tmp_path / "out", "old").path.parent
    (out / "results.csv").unlink()
    (out / "results.csv").mkdir()
    before, new = names_in(out), part_in(tmp_path / "new", "new")
    with pytest.raises(ReportError):
        fill_folder(out, new.results, [new])
    assert (names_in(out), (out / "logs/same.log").read_text()) == (before, "old")


def test_the_logs_outlive_a_template_that_fails(tmp_path):
    part = part_in(tmp_path / "a", "a")
    with pytest.raises(ReportError, match="ZeroDivisionError"):
        fill_folder(tmp_path / "out", part.results, [part], template="{{ 1 // 0 }}")
    assert (tmp_path / "out/logs/same.log").exists()
