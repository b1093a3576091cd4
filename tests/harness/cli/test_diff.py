from pathlib import Path

import pytest

from tests.reports.samples import cell, run_of, save


@pytest.fixture(autouse=True)
def _runs(command):
    save(run_of(cell(), cell("n", artifact_bytes=10**6)), "old/results.json")
    cells = cell(status="crash", message="Boom."), cell("n", artifact_bytes=2 * 10**6)
    save(run_of(*cells, libraries={"jax": "0.12.1"}), "new.json")


def test_what_it_prints(command):
    done = command("diff", "old", "new.json")
    assert done.returncode == 0
    assert done.stdout.splitlines() == [
        "Versions",
        "  jax: 0.10.2 -> 0.12.1",
        "Broke",
        "  m with c: pass -> crash",
        "      Boom.",
        "Drifted",
        "  n with c: artifact size 1 MB -> 2 MB",
        "2 cells compared: 1 broke, 1 drifted.",
    ]


def test_only_a_regression_fails(command):
    assert command("diff", "old", "new.json", "--fail_on_error").returncode == 1
    assert command("diff", "new.json", "old", "--fail_on_error").returncode == 0


def test_markdown_to_a_file_or_printed(command):
    command("diff", "old", "new.json", "--markdown=out/comment.md")
    printed = command("diff", "old", "new.json", "--markdown=-").stdout
    assert printed == Path("out/comment.md").read_text()
    assert "| `m` | `c` | pass | crash | `Boom.` |" in printed


def test_wrong_use(command):
    Path("later.json").write_text('{"format_version": 99}')
    assert "Name two runs" in command("diff", "old").stderr
    done = command("diff", "old", "later.json")
    assert (done.returncode, "Upgrade jaxcross" in done.stderr) == (2, True)
