"""Microcontrollers, Qualcomm's NPU, execution providers, and activations of 16 bits."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from jaxcross.converters.backends import UnavailableError
from jaxcross.converters.exporters.streams import one_step_a_call
from jaxcross.converters.registry import new_converter
from jaxcross.converters.runtimes import vela
from jaxcross.converters.runtimes.hosts.environment import PinnedRelease
from jaxcross.converters.stateful import StatefulProgram
from jaxcross.harness.tasks.placement import with_placement
from jaxcross.reports.results import CellResult, Status
from tests.converters.programs import assert_agrees, floats, loaded, program_of, quick_jit, started
from tests.support import jaxcross, write

X, W = floats(2, 6, 32), floats(32, 32, seed=1) / 6
WORDS = np.random.default_rng(0).integers(-(2**31), 2**31, (3, 4), np.int32)
# One channel is far larger than the others, as in a transformer, and takes the range of 8 bits.
SPIKY = X * np.float32([300, *[1] * 31])


def decibels(found, wanted):
    wanted = np.asarray(wanted, float)
    return 10 * np.log10(np.square(wanted).sum() / (np.square(found - wanted).sum() + 1e-30))


def two_layers(x):
    return [jax.nn.relu6(x @ (W * np.float32([0, *[3] * 31])[:, None])) @ W]


def accuracy(column, folder, **options):
    program = program_of(two_layers, [SPIKY], calibration=lambda: [[SPIKY]])
    folder.mkdir()
    with loaded(started(column, **options), program, folder) as run:
        return decibels(run([SPIKY])[0], two_layers(SPIKY)[0])


def with_total(step):
    """A model whose one entry point takes any number of frames."""
    inputs = [floats(4, 8), np.zeros(8, np.float32)]
    entry = program_of(step, inputs, shapes=["t, _", "_"], example=inputs)
    return StatefulProgram("test", {"listen": entry}, inputs[1:], ["total"])


def running_total(x, total):
    return [total + x.cumsum(0), total + x.sum(0)]


@pytest.mark.parametrize(
    "column",
    [
        "onnx+int8",
        "litert+int8",
        pytest.param("litert+int8@micro", marks=pytest.mark.slow),
        pytest.param("onnx+int8@qnn", marks=pytest.mark.slow),
    ],
)
def test_activations_of_16_bits_keep_what_8_bits_lose(column, tmp_path):
    assert accuracy(column, tmp_path / "8", mode="static") < 15
    assert accuracy(column, tmp_path / "16", activation_bits=16) > 30


@pytest.mark.parametrize(
    ("options", "remedy"), [({"mode": "dynamic"}, "mode=dynamic"), ({"opset": 17}, "opset 21")]
)
def test_16_bits_are_refused_with_options_that_rule_them_out(options, remedy, tmp_path):
    with pytest.raises(ValueError, match=remedy):
        accuracy("onnx+int8", tmp_path / "16", activation_bits=16, **options)


def test_a_provider_that_takes_no_op_shows_each_fallback_with_its_line(tmp_path):
    converter = started("onnx", provider="azure")
    with loaded(converter, program_of(lambda x: [jnp.tanh(x)], [X]), tmp_path):
        where = converter.where(tmp_path)
    assert (where.adapter, where.delegated) == ("AzureExecutionProvider", 0)
    assert [(op.kind, op.source.split(":")[0]) for op in where.on_cpu] == [
        ("Tanh", "test_small_devices.py")
    ]


def test_a_provider_that_is_not_installed_is_unavailable_and_names_the_others():
    with pytest.raises(UnavailableError, match=r"no execution provider 'Abacus'.*CPUExecution"):
        started("onnx", provider="Abacus")


def test_only_a_stream_has_its_length_fixed():
    fixed = one_step_a_call(with_total(running_total))
    assert fixed.stream_axes == {"listen": ([0], [0])}
    assert fixed.entries["listen"].input_specs[0].shape == (1, 8)
    averaging = with_total(lambda x, total: [x, total + x.mean(0)])
    assert one_step_a_call(averaging).entries["listen"].is_symbolic


def test_micro_refuses_an_empty_output(tmp_path):
    with pytest.raises(ValueError, match="no output without elements"):
        new_converter("litert@micro").convert(program_of(lambda x: [x[:0]], [X]), tmp_path)


def beyond_micro(x, words, at):
    return [
        *(words.T, words[at], jnp.where(words > 0, words, 7), words // 7, words.sum(0)),
        *(jnp.argsort(x[0]), x[0].at[at].add(1.0), jnp.arctan2(x, 2), abs(x) ** x, (x > 2).any(2)),
        *(jnp.concatenate([x + n for n in range(12)]), jnp.broadcast_to(words, (99, 3, 4))),
        jax.nn.gelu(x, approximate=False),
    ]


@pytest.mark.slow
def test_micro_builds_the_ops_that_it_lacks(tmp_path):
    inputs = [X, WORDS, np.int32([2, 0, 2])]
    program = program_of(beyond_micro, inputs)
    with loaded(started("litert@micro"), program, tmp_path) as run:
        for _ in range(2):
            assert_agrees(run, program, inputs)


def with_infinities(x, degrees, mask):
    masked, lowest = jnp.where(mask, x, -jnp.inf), np.finfo(np.float32).min
    return [
        jnp.where(jnp.isinf(halves := 0.5 / degrees), 0, halves),
        jnp.where(jnp.isfinite(pooled := masked.max(1)), pooled, 0),
        *(masked / 0.7, jnp.log(degrees) + x, jnp.isinf(jnp.exp(40 * degrees) / 2)),
        x @ W[:4, :4] + np.float32([0, -np.inf, 0, 1]),
        jax.nn.logsumexp(x / (degrees + x * x) + jnp.where(mask, 0, lowest), 1),
    ]


@pytest.mark.slow
def test_micro_keeps_the_infinities_that_show(tmp_path):
    inputs = [floats(2, 4), np.float32([0, 2, 0, 4]), np.bool_([[1, 1, 0, 0], [0, 0, 0, 0]])]
    program = program_of(with_infinities, inputs)
    with loaded(started("litert@micro"), program, tmp_path) as run:
        assert_agrees(run, program, inputs)


def test_an_ordinary_network_pays_nothing_for_infinities():
    def network(x):
        scores = jnp.where(np.tri(6, dtype=bool), x @ x.swapaxes(1, 2), -jnp.inf) / 3
        return [jax.nn.log_softmax(jax.nn.standardize(jax.nn.softmax(scores) @ x) @ W)]

    block = new_converter("litert@micro").lower(program_of(network, [X])).joined.block
    assert "abs" not in {node.op.name for node in block.walk()}


@pytest.mark.slow
@pytest.mark.parametrize("column", ["litert@micro", "onnx@qnn"])
def test_a_stream_runs_at_any_length_and_keeps_its_state(column, tmp_path):
    frames = floats(7, 8)
    with loaded(started(column), with_total(running_total), tmp_path) as session:
        found = [session.call("listen", [part])[0] for part in np.split(frames, [2])]
    assert decibels(np.concatenate(found), frames.cumsum(0)) > 50


def wrong_on_the_npu(x, words):
    placed = x + W[:6]
    centred = placed - placed.mean(-1, keepdims=True)
    normed = centred * lax.rsqrt((centred * centred).mean(-1, keepdims=True) + 1e-5) * W[0] + W[1]
    return [
        *(normed, jax.nn.log_softmax(x * 100), jax.nn.gelu(x * 30, approximate=False)),
        *(words * words + words, words // 7, words.sum(0)),
    ]


@pytest.mark.slow
def test_the_npu_is_kept_from_what_it_gets_wrong(tmp_path):
    converter, inputs = started("onnx@qnn", soc="sm8750"), [X, WORDS]
    with loaded(converter, program_of(wrong_on_the_npu, inputs), tmp_path) as run:
        found, where = run(inputs), converter.where(tmp_path)
    wanted = quick_jit(wrong_on_the_npu)(*inputs)
    for ours, theirs in zip(found[:3], wanted, strict=False):
        assert 45 < decibels(ours, theirs) < 90  # Any more, and float16 was not simulated.
    for ours, theirs in zip(found[3:], wanted[3:], strict=True):
        np.testing.assert_array_equal(ours, theirs)
    assert 0 < where.delegated < 1
    assert len({op.source for op in where.on_cpu} - {""}) == 1  # Only the line of integers.


@pytest.mark.slow
def test_the_npu_takes_padded_means_five_axes_and_empty_inputs(tmp_path):
    def model(image, video, nothing):
        border = ((0, 0), (1, 1), (1, 1), (0, 0))
        return [
            lax.reduce_window(image, 0.0, lax.add, (1, 2, 2, 1), (1, 1, 1, 1), border) / 4,
            jnp.repeat(video[:, 0].astype(jnp.int32), 2, 3),
            video / 255 + nothing.sum(),
            video / 1024 @ floats(4, 5),
        ]

    video = np.arange(960).reshape(8, 2, 5, 3, 4).astype(np.uint8)
    inputs = [floats(1, 6, 8, 3), video, floats(5, 0)]
    with loaded(started("onnx@qnn"), program_of(model, inputs), tmp_path) as run:
        for ours, theirs in zip(run(inputs), quick_jit(model)(*inputs), strict=True):
            np.testing.assert_allclose(ours, theirs, atol=0.005)


@pytest.mark.slow
def test_the_npu_gives_probabilities_to_the_precision_of_float16(tmp_path):
    logits = X[0] / 3
    program = program_of(lambda x: [jax.nn.softmax(x)], [logits])
    with loaded(started("onnx@qnn"), program, tmp_path) as run:
        assert decibels(run([logits])[0], jax.nn.softmax(logits)) > 63


def tied(x, ids):
    looked_up = jnp.asarray(W)[ids] + x[0, :3]
    return [jax.nn.relu(looked_up @ W + W[0]) @ W.T + W[1]]


@pytest.mark.slow
@pytest.mark.parametrize("column", ["onnx@qnn", "onnx+int8@qnn"])
def test_tied_weights_are_right_and_their_layers_on_the_npu(column, tmp_path):
    converter, inputs = started(column), [X, np.int32([3, 30, 7])]
    program = program_of(tied, inputs, calibration=lambda: [inputs])
    with loaded(converter, program, tmp_path) as run:
        assert decibels(run(inputs)[0], tied(*inputs)[0]) > 30
        assert {op.kind for op in converter.where(tmp_path).on_cpu} <= {"Gather", "Cast"}


def looping(x):
    last, _ = lax.scan(lambda h, row: (jnp.tanh(h @ W + row), None), x[0], x)
    _, grown = lax.while_loop(lambda c: c[0] < 2, lambda c: (c[0] + 1, c[1] + last), (0, x[1]))
    return [lax.cond(x[0, 0, 0] > 0, lambda: grown * last, lambda: -last) @ W + last]


@pytest.mark.slow
def test_the_npu_takes_a_scan_of_layers_and_the_ops_around_other_loops(tmp_path):
    converter = started("onnx@qnn")
    with loaded(converter, program_of(looping, [X]), tmp_path) as run:
        assert decibels(run([X])[0], looping(X)[0]) > 55  # A tanh within its layer gives 44.
        on_cpu = {op.kind for op in converter.where(tmp_path).on_cpu}
    assert {"Loop", "If"} <= on_cpu
    assert on_cpu.isdisjoint({"Tanh", "Gemm", "MatMul"})


@pytest.mark.slow
def test_a_baseline_budgets_the_arena_the_flash_and_the_fallbacks(tmp_path):
    write(
        tmp_path / "models.py",
        """
        import jax
        import numpy as np

        import jaxcross

        W = np.random.default_rng(0).normal(size=(64, 64)).astype(np.float32)

        @jaxcross.example("dense")
        def dense():
            return jaxcross.ModelHarness(lambda w, x: jax.nn.relu(x @ w), W, [W[:32]])
        """,
    )
    write(
        tmp_path / "b.toml",
        """
        converters = ["litert@micro", "onnx@qnn"]

        [[budget]]
        example = "*"
        converter = "litert@micro"
        max_arena_bytes = "16 KiB"
        max_flash_bytes = "20 KiB"

        [[budget]]
        example = "*"
        converter = "onnx@qnn"
        max_fallbacks = 0
        """,
    )
    flags = "--harness_file=models.py", "--converters=litert@micro,onnx@qnn", "--baseline=b.toml"
    done = jaxcross(*flags, cwd=tmp_path)
    assert set(done.statuses.values()) == {"pass"}
    micro, npu = (done.cells["dense", name]["placement"] for name in ("litert@micro", "onnx@qnn"))
    assert 2**14 < micro["arena_bytes"] < 2**15  # The input and the output take 16 KiB.
    assert (npu["delegated"], npu["accelerator"]) == (1, "NPU")
    (change,) = done.results["gate"]["changes"]
    assert (change["kind"], change["detail"].split()[0]) == ("over_budget", "max_arena_bytes")


@pytest.mark.slow
def test_a_vela_that_fails_is_a_caveat_and_keeps_the_sizes(tmp_path, monkeypatch):
    (broken := write(tmp_path / "vela", "#!/bin/sh\necho out of SRAM >&2; exit 1\n")).chmod(0o755)
    monkeypatch.setattr(vela, "program", lambda: str(broken))
    converter, passed = started("litert@micro"), CellResult("a", "b", Status.PASS, artifact_bytes=1)
    with loaded(converter, program_of(two_layers, [X]), tmp_path):
        result = with_placement(converter, passed, tmp_path, may_pass=True)
    assert [c.kind for c in result.caveats if "out of SRAM" in c.message] == ["unchecked"]
    assert result.placement.arena_bytes > X.nbytes


@pytest.mark.slow
def test_vela_gives_the_share_of_an_ethos_u_or_its_reason_to_refuse(tmp_path, monkeypatch):
    python = PinnedRelease("ethos-u-vela", "5.2.0", "ethosu").python()
    monkeypatch.setattr(vela, "program", lambda: str(python.with_name("vela")))

    def placed(fn, column, **options):
        converter = started(column, **options)
        with loaded(converter, program_of(fn, [X[0]], calibration=lambda: [[X[0]]]), tmp_path):
            return converter.where(tmp_path)

    found = placed(lambda x: [jnp.sin(*two_layers(x))], "litert+int8@micro", integer_io=True)
    assert 0 < found.delegated < 1
    assert [(op.kind, op.source.split(":")[0]) for op in found.on_cpu if op.source] == [
        ("SIN", "test_small_devices.py")
    ]
    assert "ARGMAX" in placed(lambda x: [x.argmax(1)], "litert@micro").unchecked


@pytest.mark.parametrize("column", ["litert@micro", "onnx+int8@qnn"])
def test_a_system_without_wheels_is_told_where_the_column_runs(column, monkeypatch):
    monkeypatch.setattr("platform.system", lambda: "Darwin")
    assert "Run this column on Linux x86_64" in new_converter(column).missing()
