import json
import subprocess
import sys

from tests.support import ROOT


def test_the_mutation_benchmark_finds_what_one_comparison_misses(tmp_path):
    flags = ["--examples=ops/uint8_image", f"--details={tmp_path / 'details.json'}"]
    command = [sys.executable, "-m", "benchmarks.mutation", *flags]
    page = subprocess.check_output(command, cwd=ROOT, text=True)
    twin, *mutants = json.loads((tmp_path / "details.json").read_text())
    assert twin["verdict"] == "survived"
    assert {mutant["verdict"] for mutant in mutants} == {"NO"}
    assert not all(mutant["found_at_once"] for mutant in mutants)
    assert "Of 1 faithful twins, 0 got a NO" in page
