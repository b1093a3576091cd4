import subprocess
import sys

import jax
import jax.numpy as jnp
import psutil
import pytest

from jaxcross.converters.base import SelfTimed
from jaxcross.converters.runtimes.remote.server import RemoteError
from jaxcross.converters.runtimes.web import servers
from tests.converters.programs import assert_agrees, floats, loaded, program_of, started
from tests.support import wait_for

X = floats(2, 8)
DENSE = program_of(lambda w, x: [x @ w], [X], [floats(8, 8)])


@pytest.mark.parametrize(("option", "ran"), [("auto", "wasm"), ("wasm", "wasm"), ("cpu", "cpu")])
def test_says_which_back_end_ran_and_times_inside_node(option, ran, tmp_path):
    converter = started("tfjs", backend=option)
    with loaded(converter, DENSE, tmp_path) as run:
        assert_agrees(run, DENSE, [X])
        assert isinstance(run, SelfTimed)
        assert [seconds > 0 for seconds in run.time_calls([X], 3)] == [True] * 3
    assert converter.notes == (f"Ran on the {ran} back end.",)


def test_falls_back_to_cpu_only_when_allowed_and_says_why(tmp_path):
    program = program_of(lambda x: [jax.lax.complex(x, -x)], [X])
    converter = started("tfjs")
    with loaded(converter, program, tmp_path) as run:
        assert_agrees(run, program, [X])
    (note,) = converter.notes
    assert note.startswith("Ran on the cpu back end, as wasm cannot: Kernel 'Complex'")
    converter = started("tfjs", backend="wasm")
    with pytest.raises(RemoteError, match="not registered for backend 'wasm'"):
        converter.load(tmp_path)([X])
    converter.close()


def test_a_cell_leaves_no_tensor_behind(tmp_path):
    def model(w, x):
        return list(jax.lax.scan(lambda h, _: (jnp.tanh(h @ w), h), x, length=20))

    converter, program = started("tfjs"), program_of(model, [X], [floats(8, 8) / 4])
    before = servers.node().request("start", settings={"backend": "wasm"})
    with loaded(converter, program, tmp_path) as run:
        assert_agrees(run, program, [X])
        assert servers.node().request("start", settings={"backend": "wasm"}) != before
    assert servers.node().request("start", settings={"backend": "wasm"}) == before


def test_a_loop_reads_its_weights_and_unused_ones_are_left_out(tmp_path):
    def model(first, unused, second, x):
        return [jax.lax.fori_loop(0, 9, lambda _, h: jnp.tanh(h @ second), x @ first)]

    weights = [floats(128, 128, seed=seed) / 20 for seed in range(3)]
    program = program_of(model, [floats(2, 128)], weights)
    with loaded(started("tfjs"), program, tmp_path) as run:
        assert_agrees(run, program, [floats(2, 128)])
    assert sum(shard.stat().st_size for shard in tmp_path.glob("*.bin")) < 2.1 * weights[0].nbytes


def test_an_input_may_be_empty(tmp_path):
    inputs = [floats(0, 8), X]
    program = program_of(lambda none, x: [jnp.concatenate([none, x]), none], inputs)
    with loaded(started("tfjs"), program, tmp_path) as run:
        assert_agrees(run, program, inputs)


def test_node_stays_warm_and_is_replaced_when_it_dies(tmp_path):
    with loaded(started("tfjs"), DENSE, tmp_path) as run:
        first = servers.node()
        assert_agrees(run, DENSE, [X])
        assert servers.node() is first
        first.process.kill()
        with pytest.raises(RemoteError, match="Node ended by signal 9"):
            first.request("start", settings={})
        assert_agrees(run, DENSE, [X])


def test_node_in_an_endless_loop_ends_with_its_parent(tmp_path):
    forever = program_of(lambda x: [jax.lax.while_loop(lambda x: x[0, 0] < 2, jnp.sin, x)], [X])
    started("tfjs").convert(forever, tmp_path)
    code = """if True:
        import pathlib, sys, numpy
        from jaxcross.converters.loaders import wire
        from jaxcross.converters.registry import new_converter
        column = new_converter("tfjs")
        column.load(pathlib.Path(sys.argv[1]))
        call = dict(command="run", id=0, entry="serving_default", count=1, reads=[], writes=[])
        wire.send(column.host.server()._requests, call, [numpy.zeros((2, 8), "float32")])
        print(column.host.server().process.pid, flush=True)
        input()
    """
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", code, tmp_path], **pipes) as parent:
        child = psutil.Process(int(parent.stdout.readline()))
        parent.kill()

    def ended():
        try:
            return child.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    assert wait_for(ended, 60)


@pytest.mark.parametrize("tied", [False, True])
def test_a_dense_layer_is_fused_unless_wasm_would_get_it_wrong(tied, tmp_path):
    def model(w, bias, x):
        return [
            jax.nn.relu(x @ jnp.asarray(w).T + bias),
            *([jnp.asarray(w)[x.argmax(1)]] if tied else []),
        ]

    program = program_of(model, [X], [floats(20, 8), floats(20)])
    with loaded(started("tfjs", backend="wasm"), program, tmp_path) as run:
        assert_agrees(run, program, [X])
    assert ('"_FusedMatMul"' in (tmp_path / "model.json").read_text()) != tied


def test_wasm_is_steered_around_small_sines_and_windows_that_skip(tmp_path):
    def model(kernel, x):
        layout = ("NHWC", "HWIO", "NHWC")
        y = jax.lax.conv_general_dilated(x, kernel, (1, 2), "SAME", dimension_numbers=layout)
        return [y, jnp.sin(x * 1e-4) * 1e4]

    program = program_of(model, [floats(1, 3, 4, 2)], [floats(3, 1, 2, 1)])
    with loaded(started("tfjs", backend="wasm"), program, tmp_path) as run:
        assert_agrees(run, program, [floats(1, 3, 4, 2)])
