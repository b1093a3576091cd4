"""The libraries that write a run are the judges of which step is its latest."""

import shutil
import tempfile
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import orbax.checkpoint as ocp
import pytest
from flax import serialization
from flax.training import checkpoints
from hypothesis import example, given, settings
from hypothesis import strategies as st

from jaxcross.harness.checkpoints.find import Step, find_steps, select_steps
from jaxcross.harness.checkpoints.restore import restore
from jaxcross.harness.errors import UsageError

TREE = {"w": np.ones(2, np.float32)}
SEEDED = settings(max_examples=50, derandomize=True, database=None, deadline=None)

WORDS = ["checkpoint", "model", "best", "gemma2.5b", "temp_0.7_ckpt", "partial_conv_ckpt", "tmp"]
NAMES = st.sampled_from(WORDS) | st.from_regex(r"[a-z][a-z0-9._-]{0,8}", fullmatch=True)
COUNTS = st.integers(0, 120) | st.integers(0, 10**9)
NUMBERS = COUNTS | st.integers(-99, -1) | st.floats(allow_nan=False, allow_infinity=False)


def several(steps):
    return st.lists(steps, min_size=1, max_size=5, unique=True)


@pytest.fixture(scope="module")
def put(tmp_path_factory):
    """Copies a real save to a path: Flax's own file, or the folder that it has Orbax write."""
    saved = tmp_path_factory.mktemp("saved")
    ocp.PyTreeCheckpointer().save(saved / "orbax", TREE)

    def put(path, orbax):
        if orbax:
            shutil.copytree(saved / "orbax", path)
        else:
            path.write_bytes(serialization.to_bytes(TREE))

    return put


def locations(steps):
    return [step.location for step in steps]


@SEEDED
@given(NAMES, several(NUMBERS), st.booleans())
@example("checkpoint", [1, 2, 2.5], False)
@example("checkpoint", [1e-05, 0.001], True)
@example("checkpoint", [-3, -1], False)
def test_flaxs_latest_is_ours(put, name, steps, orbax):
    prefix = f"{name}_"
    with tempfile.TemporaryDirectory() as run:
        for step in steps:
            put(Path(run, f"{prefix}{step}"), orbax)
        put(Path(run, f"{prefix}tmp"), orbax=False)
        put(Path(run, f"{prefix}{10**10}{ocp.utils.TMP_DIR_SUFFIX}-17"), orbax=True)
        Path(run, "EVENTS.1700000000").write_bytes(b"\x88" + bytes(7))
        latest = checkpoints.latest_checkpoint(run, prefix)
        assert select_steps(run) == select_steps(run, max(steps)) == [Step(max(steps), latest)]
        numbers = [float(step.number) for step in find_steps(run)]
        assert numbers == checkpoints.available_steps(run, prefix, float)

        put(Path(run, f"DISC_{prefix}{10**10}"), orbax)
        with pytest.raises(UsageError, match="2 series"):
            select_steps(run)
        assert locations(select_steps(f"{run}/{prefix}*")) == [latest]


@SEEDED
@given(st.sampled_from(["model.v2", "lr0.001", "model", "v1."]), several(COUNTS), st.booleans())
def test_a_prefix_may_run_into_the_step(put, prefix, steps, orbax):
    # Flax refuses a save that would not sort last, as `lr0.00110` after `lr0.0012`.
    kept = []
    for step in sorted(steps):
        paths = [f"{prefix}{step}", *(f"{prefix}{earlier}" for earlier in kept)]
        if checkpoints.natural_sort(paths)[-1] == paths[0]:
            kept.append(step)
    with tempfile.TemporaryDirectory() as run:
        for step in kept:
            put(Path(run, f"{prefix}{step}"), orbax)
        latest = checkpoints.latest_checkpoint(run, prefix)
        assert locations(select_steps(run)) == [latest]
        assert select_steps(f"{run}/{prefix}*") == [Step(kept[-1], latest)]


@settings(SEEDED, max_examples=20)
@given(st.none() | NAMES, st.none() | st.integers(1, 8), several(COUNTS))
def test_orbaxs_latest_is_ours(put, prefix, length, steps):
    naming = ocp.step.standard_name_format(step_prefix=prefix, step_format_fixed_length=length)
    with tempfile.TemporaryDirectory() as run:
        for step in steps:
            put(Path(run, naming.build_name(step)), orbax=True)
        put(Path(run, naming.build_name(10**10) + ocp.utils.TMP_DIR_SUFFIX), orbax=True)
        options = ocp.CheckpointManagerOptions(step_name_format=naming, read_only=True)
        with ocp.CheckpointManager(run, options=options) as manager:
            assert [step.number for step in find_steps(run)] == sorted(manager.all_steps())
            assert select_steps(run)[0].number == manager.latest_step()


def test_what_flax_saves_is_restored(tmp_path):
    for step in (1e-05, 0.001):
        checkpoints.save_checkpoint(tmp_path, {"w": TREE["w"] * step}, step, "best_", keep=2)
    (step,) = select_steps(tmp_path)
    assert restore(TREE, step.location).variables["w"][0] == np.float32(0.001)


@pytest.mark.parametrize("release", ["0.3.5", "0.4.4"])
@pytest.mark.parametrize("below", ["", "2", "2/default"])
def test_the_saves_of_an_older_orbax_are_found_and_restored(release, below):
    """Each release wrote its sample, with the kernel apart and the rest in `checkpoint`."""
    (step,) = select_steps(Path(__file__).with_name("data") / f"orbax-{release}" / below)
    dense = {"kernel": jnp.zeros((2, 3)), "bias": jnp.zeros(3)}
    own = {"params": {"Dense_0": dense, "l": [jnp.zeros(2, jnp.bfloat16)]}}
    assert all((x == 2).all() for x in jax.tree.leaves(restore(own, step.location).variables))
