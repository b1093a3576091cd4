import jax
import numpy as np
import pytest

from jaxcross.harness.matrix.cache import Cache, CacheEntry
from jaxcross.harness.tasks import executables
from jaxcross.reports.results import CellResult, Status
from tests.harness.planted import HEADER
from tests.support import jaxcross, write

pytestmark = pytest.mark.quick


def scaled(factor, cache_dir):
    """Compiles afresh, and returns the result and the entries that were written for it."""

    def entries():
        return {(path, path.stat().st_ino) for path in cache_dir.rglob("*.xla")}

    before = entries()
    with executables.kept_in(cache_dir):
        result = jax.jit(lambda x: x * factor)(np.float32(1))
    return float(result), [path for path, _ in entries() - before]


def test_an_executable_is_reused_for_the_same_program_alone(tmp_path):
    threshold = jax.config.jax_persistent_cache_min_compile_time_secs
    result, (_,) = scaled(2, tmp_path)
    assert (result, []) == scaled(2, tmp_path)
    result, (_,) = scaled(3, tmp_path)
    assert result == 3
    assert jax.config.jax_persistent_cache_min_compile_time_secs == threshold


@pytest.mark.parametrize("damage", ["empty", "cut", "flipped", "another's"])
def test_a_damaged_entry_is_compiled_and_written_again(tmp_path, damage):
    (_, (path,)), (_, (other,)) = scaled(2, tmp_path), scaled(3, tmp_path)
    good = path.read_bytes()
    flipped = good[:200] + bytes([good[200] ^ 1]) + good[201:]
    damaged = {"empty": b"", "cut": good[:-9], "flipped": flipped, "another's": other.read_bytes()}
    path.write_bytes(damaged[damage])
    assert scaled(2, tmp_path) == (2, [path])


def test_a_folder_that_others_can_write_to_is_not_used(tmp_path):
    executables.folder_in(tmp_path).mkdir()
    executables.folder_in(tmp_path).chmod(0o777)
    assert scaled(2, tmp_path) == (2, [])


def test_the_cap_drops_executables_before_cells(tmp_path):
    cache = Cache(tmp_path, 1000, print)
    cache.put("a" * 64, CacheEntry(CellResult("m", "c", Status.PASS)))
    _, (path,) = scaled(2, tmp_path)
    cache.trim()
    assert cache.get("a" * 64)
    assert not path.exists()


def test_a_rerun_compiles_nothing_to_build_a_model_and_still_sees_an_edit(tmp_path):
    model = """
    def count(event, **_):
        if event.endswith("cache_misses"):
            pathlib.Path("compiled").touch()

    jax.monitoring.register_event_listener(count)

    @jaxcross.example("drawn")
    def drawn():
        return jaxcross.ModelHarness(layer, jax.random.normal(jax.random.key(0), (4, 4)) + {}, [X])
    """
    flags = ["--harness_file=models.py", "--converters=stablehlo", "--cache_dir=cache"]
    for offset, compiled, cached in ((1, True, False), (1, False, True), (2, False, False)):
        write(tmp_path / "models.py", HEADER, model.format(offset))
        (cell,) = jaxcross(*flags, "--nowrite_markdown", "--jobs=1", cwd=tmp_path).cells.values()
        assert (cell["status"], cell.get("cached", False)) == ("pass", cached)
        assert (tmp_path / "compiled").exists() == compiled
        (tmp_path / "compiled").unlink(missing_ok=True)
