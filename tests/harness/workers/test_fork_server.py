import functools
import os
import signal
import sys
import tempfile

import psutil
import pytest

from jaxcross.harness.workers.pool import open_pool
from jaxcross.harness.workers.protocol import Died

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="Workers fork only on Linux.")


def value(pool, expression, setup="pass"):
    task = functools.partial(eval, f"exec({setup!r}, globals()) or {expression}", {})
    return pool.call(task, pool.scratch / "log", 60).value


def server_of(pool):
    return psutil.Process(value(pool, "os.getpid()", "import os")).parent().parent()


def test_runs_share_one_server_but_no_state_and_each_has_todays_surroundings(tmp_path, monkeypatch):
    with open_pool(jobs=1) as pool:
        server = server_of(pool)
        assert value(pool, "'jax' in sys.modules", "import sys; sys.left_over = 1")
    monkeypatch.setenv("A_SETTING", "new")
    monkeypatch.chdir(tmp_path)
    with open_pool(jobs=1) as pool:
        assert server_of(pool) == server
        assert not value(pool, "hasattr(sys, 'left_over')", "import sys")
        assert value(pool, "os.environ['A_SETTING']", "import os") == "new"
        assert pool.call(os.getcwd, pool.scratch / "log", 60).value == str(tmp_path)
        assert str(pool.scratch) in pool.call(tempfile.gettempdir, pool.scratch / "log", 60).value


def test_a_variable_set_before_jax_is_imported_takes_effect():
    harness_file = "import os; os.environ['JAX_ENABLE_X64'] = '1'; import jax"
    with open_pool(jobs=1) as pool:
        assert value(pool, "jax.config.jax_enable_x64", harness_file)


def test_a_change_of_the_callers_variables_takes_effect_and_a_lost_server_costs_one_task(
    monkeypatch,
):
    monkeypatch.setenv("JAX_DEFAULT_PRNG_IMPL", "rbg")
    with open_pool(jobs=1) as pool:
        assert value(pool, "jax.config.jax_default_prng_impl", "import jax") == "rbg"
        kill = f"import os, time; os.kill({server_of(pool).pid}, {signal.SIGKILL}); time.sleep(60)"
        assert isinstance(pool.call(functools.partial(exec, kill), pool.scratch / "log", 60), Died)
        assert value(pool, "1 + 1") == 2
