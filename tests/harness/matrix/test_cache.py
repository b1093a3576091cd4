import os

import pytest

from jaxcross.harness.matrix.cache import Cache, CacheEntry
from jaxcross.reports.results import CellResult, Status
from tests.harness.matrix.direct import HEADER
from tests.support import jaxcross, write

MODELS = """
import factors
add("edited", lambda w, x: x @ w * factors.FACTOR)
add("untouched", lambda w, x: -x)
"""
PLUGIN = """
@jaxcross.converter("plugin")
class Plugin(Direct):
    def alter(self, outputs, inputs):
        import offsets
        return [y + np.float32(offsets.OFFSET) for y in outputs]
"""
FLAGS = ["--harness_file=models.py", "--cache_dir=cache", "--jobs=1", "--nowrite_markdown"]
KEY = "a" * 64
PASSED = CellResult("m", "c", Status.PASS, notes=("a note",))


def edit(path, text):
    """Keeps the size and the time, so that only the content tells."""
    before = path.stat()
    path.write_text(text)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def test_only_what_has_changed_runs_again(tmp_path):
    def rerun(*flags, columns="stablehlo,plugin"):
        done = jaxcross(*FLAGS, f"--converters={columns}", *flags, cwd=tmp_path)
        return {place: c["status"] for place, c in done.cells.items() if not c.get("cached")}

    write(tmp_path / "models.py", HEADER, MODELS, PLUGIN)
    factors = write(tmp_path / "factors.py", "FACTOR = 2")
    offsets = write(tmp_path / "offsets.py", "OFFSET = 0")
    assert len(rerun()) == 4
    assert rerun() == {}
    edit(offsets, "OFFSET = x")
    assert rerun() == {("edited", "plugin"): "run_error", ("untouched", "plugin"): "run_error"}
    edit(factors, "FACTOR = 3")
    assert rerun(columns="stablehlo") == {("edited", "stablehlo"): "pass"}
    assert rerun("--examples=untouched", "--seed=1", columns="stablehlo")


def test_a_mended_import_is_not_answered_from_the_cache(tmp_path):
    write(tmp_path / "models.py", HEADER, "add('m')", PLUGIN)
    flags = [*FLAGS, "--converters=plugin"]
    for source, status in (("OFFSET = (", "run_error"), ("OFFSET = 0", "pass")):
        write(tmp_path / "offsets.py", source)
        done = jaxcross(*flags, cwd=tmp_path)
        assert done.statuses == {("m", "plugin"): status}


def test_a_failure_that_came_from_the_machine_is_named_and_not_kept(tmp_path):
    plugin = """
    import errno

    @jaxcross.converter("plugin")
    class Plugin(Direct):
        def convert(self, program, artifact_dir):
            if program.name == "hidden" and os.getenv("STARVED"):
                print("libconvert: std::bad_alloc")
                raise RuntimeError("The model could not be converted.")
            if program.name in ("EMFILE", "ENOMEM", "EDQUOT") and os.getenv("STARVED"):
                code = getattr(errno, program.name)
                raise OSError(code, os.strerror(code))
            assert program.name != "refused"
            super().convert(program, artifact_dir)

        def alter(self, outputs, inputs):
            if self.name == "probed" and not inputs[0].any() and os.getenv("STARVED"):
                raise OSError(errno.EMFILE, os.strerror(errno.EMFILE))
            return outputs
    """
    starved = ["EMFILE", "ENOMEM", "EDQUOT", "hidden", "probed"]
    rows = (f"add({name!r}, lambda w, x: -x)" for name in [*starved, "refused"])
    write(tmp_path / "models.py", HEADER, plugin, *rows)
    flags = [*FLAGS, "--converters=plugin"]
    first = jaxcross(*flags, cwd=tmp_path, env={"STARVED": "1"}).cells
    again = jaxcross(*flags, cwd=tmp_path).cells
    for row in starved:
        assert "on this machine" in first[row, "plugin"]["notes"][-1]
        kinds = [caveat["kind"] for caveat in first[row, "plugin"].get("caveats", ())]
        assert kinds == (["unchecked"] if row == "probed" else [])
        assert again[row, "plugin"]["status"] == "pass"
        assert not again[row, "plugin"].get("cached")
    assert again["refused", "plugin"]["cached"]


def test_only_a_built_in_columns_own_memory_fault_is_kept(tmp_path):
    source = """
    from jaxcross.converters.columns.third_party.stablehlo import StableHlo

    def convert(self, program, artifact_dir):
        if program.name == "starved":
            os.write(2, b"terminate called after throwing std::bad_alloc")
        signal.raise_signal(signal.SIGKILL if program.name == "killed" else signal.SIGABRT)

    StableHlo.convert = Exported.convert = convert
    jaxcross.converter("plugin")(Exported)
    for name in ("faults", "killed", "starved"):
        add(name, lambda w, x: -x)
    """
    write(tmp_path / "models.py", HEADER, source)
    for _ in range(2):
        done = jaxcross(*FLAGS, "--converters=stablehlo,plugin", cwd=tmp_path)
        assert set(done.statuses.values()) == {"crash"}
    cached = [place for place, cell in done.cells.items() if cell.get("cached")]
    assert cached == [("faults", "stablehlo")]


@pytest.mark.parametrize(
    "damage",
    [
        lambda b: b"",
        lambda b: b[:-9],
        lambda b: b"\xff" + b,
        lambda b: b.replace(b"pass", b"crash"),
    ],
)
def test_a_damaged_entry_is_a_miss(tmp_path, damage):
    cache = Cache(tmp_path, 1 << 20, print)
    cache.put(KEY, CacheEntry(PASSED, "a log"))
    assert cache.get(KEY) == CacheEntry(PASSED, "a log")
    (path,) = tmp_path.rglob("*.json")
    path.write_bytes(damage(path.read_bytes()))
    assert cache.get(KEY) is None


@pytest.mark.parametrize("status", ["timeout", "crash", "unavailable", "model_error"])
def test_what_may_go_otherwise_next_time_is_not_kept(tmp_path, status):
    cache = Cache(tmp_path, 1 << 20, print)
    cache.put(KEY, CacheEntry(CellResult("m", "c", Status(status))))
    assert cache.get(KEY) is None


def test_the_cap_drops_the_oldest_entries_and_no_other_file(tmp_path):
    cache, keys = Cache(tmp_path, 25_000, print), [digit * 64 for digit in "123"]
    for age, key in enumerate(keys):
        cache.put(key, CacheEntry(PASSED, "x" * 10_000))
        os.utime(tmp_path / "cells" / f"{key}.json", (age, age))
    foreign = write(tmp_path / "cells/notes.json", "x" * 50_000)
    cache.get(keys[0])
    cache.trim()
    assert [cache.get(key) is not None for key in keys] == [True, False, True]
    assert foreign.exists()


def test_a_cache_that_cannot_be_written_warns_once(tmp_path):
    warnings = []
    cache = Cache(write(tmp_path / "a_file", ""), 1 << 20, warnings.append)
    cache.put(KEY, CacheEntry(PASSED))
    cache.put(KEY, CacheEntry(PASSED))
    assert len(warnings) == 1
    assert cache.get(KEY) is None
