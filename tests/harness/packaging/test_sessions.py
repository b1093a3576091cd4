"""The packages of a model with a cache, in Python and in Node, as an application calls them."""

import json
import subprocess
import threading
import tomllib

import pytest

from jaxcross.converters.runtimes.web import servers
from tests.harness.packaging.samples import blocks, package
from tests.harness.packaging.test_package import imported, replay_failures
from tests.support import write


@pytest.fixture(scope="module")
def packages(tmp_path_factory):
    folder = tmp_path_factory.mktemp("log")
    labels, terms = write(folder / "my labels.txt", "cat"), write(folder / "terms.md", "Ours.")
    flags = ["--name=@team/token-log", "--version=1.2.0-rc.1", "--license=mit"]
    flags += [f"--extra_file={labels}", f"--license_file={terms}"]
    found = package(folder, "log", "onnx,litert,tfjs", *flags)
    (found["tfjs"] / "node_modules").symlink_to(servers.NODE_PACKAGES.folder / "node_modules")
    return found


def test_the_name_version_licence_and_further_files_are_the_users(packages):
    project = tomllib.loads((packages["onnx"] / "pyproject.toml").read_text())["project"]
    manifest = json.loads((packages["tfjs"] / "package.json").read_text())
    assert (project["name"], manifest["name"]) == ("token-log", "@team/token-log")
    for fields in (project, manifest):
        assert (fields["version"], fields["license"]) == ("1.2.0-rc.1", "MIT")
    assert {(folder / "LICENSE").read_text() for folder in packages.values()} == {"Ours."}
    with imported(packages["onnx"], "token_log") as module:
        assert (module.FILES / "my labels.txt").read_text() == "cat"


def test_the_readme_has_the_models_own_names_and_limits(packages):
    readme = (packages["onnx"] / "README.md").read_text()
    for fact in ("session.feed(tokens)", "An index, from 0 to 19", "`state['seen'] + t <= 8`"):
        assert fact in readme


@pytest.mark.parametrize("column", ["onnx", "litert"])
def test_a_write_past_the_cache_raises_and_leaves_the_state(column, packages):
    with imported(packages[column], "token_log") as module:
        session = module.Session(threads=2)
        session.feed(tokens=[1] * 7)
        with pytest.raises(ValueError, match="past the end of a cache of 8"):
            session.feed([5, 5])
        assert (session.feed([2])["sum"], session.count()) == (9, 8)
    assert replay_failures(packages[column]) == 0


def test_a_write_that_the_scenario_makes_stays_allowed(tmp_path):
    (folder,) = package(tmp_path, "overrun", "onnx").values()
    assert "so the package allows that" in (folder / "README.md").read_text()
    assert len(json.loads((folder / "trials/trials.json").read_text())) == 5
    assert replay_failures(folder) == 0


def test_a_reset_waits_for_the_step_that_another_thread_runs(packages):
    with imported(packages["litert"], "token_log") as module:
        session = module.Session()
        loaded, resetter = session._model.session, threading.Thread(target=session.reset)
        execute = loaded.execute

        def interrupted(entry, tensors):
            loaded.execute = execute
            resetter.start()
            resetter.join(0.1)
            return execute(entry, tensors)

        loaded.execute = interrupted
        session.feed([3])
        resetter.join()
        assert session.count() == 0


@pytest.mark.parametrize(
    ("column", "options", "message"),
    [
        ("onnx", {"provider": "Abacus"}, "no execution provider 'Abacus' here. It has"),
        ("onnx", {"threads": 0}, "threads must be"),
        ("litert", {"delegate": "npu"}, r"one of \['cpu', 'gpu'\]"),
    ],
)
def test_an_option_that_cannot_be_had_is_refused(column, options, message, packages):
    with (
        imported(packages[column], "token_log") as module,
        pytest.raises(ValueError, match=message),
    ):
        module.Session(**options)


IN_NODE = """
import assert from "node:assert/strict";
import fs from "node:fs";
import { files } from "./index.js";
import { open, replay } from "./replay.js";
import { address, server } from "./serve.js";

const ids = (...values) => tf.tensor(values, undefined, "int32");
const sum = async (call) => (await call).sum.dataSync()[0];
const [first, tensors] = [ids(1), tf.memory().numTensors];
const calls = [session.feed(first), session.feed(first), session.reset(), session.feed(first)];
first.dispose();
assert.deepEqual(await Promise.all([0, 1, 3].map((n) => sum(calls[n]))), [1, 2, 1]);
assert.equal(tf.memory().numTensors, tensors - 1 + 3);
const past = session.feed(ids(1, 1, 1, 1, 1, 1, 1, 1));
const after = session.feed(ids(2));
await assert.rejects(past, /RangeError: .* past the end of a cache of 8/);
assert.equal(await sum(after), 3);
await assert.rejects(session.feed(tf.tensor([1.5])), /tokens must be a tf.Tensor of int32/);
await session.dispose();
await assert.rejects(session.count(), /disposed/);
assert.equal(fs.readFileSync(files["my labels.txt"], "utf8"), "cat");

for (const path of ["/", "%", "%00", "index.html/a", "..%2f..%2fmodels.py"]) {
  assert.equal((await fetch(address + path)).status, path === "/" ? 200 : 404);
}
const message = `Cannot read state.json from ${address}gone/state.json: status 404.`;
await assert.rejects(load(`${address}gone`), { message });
await load({ model: `${address}model` });
server.close();

const model = await open();
await replay(model);
for (const [file, text, error] of [
  ["trials/1-output_0.bin", "", /has 0 of its 4 bytes/],
  ["trials/trials.json", "[]", /lists 0 of the/],
]) {
  fs.writeFileSync(file, text);
  await assert.rejects(replay(model), error);
}
"""


def test_in_node_calls_queue_and_faults_are_named(packages):
    (snippet,) = blocks(packages["tfjs"], "js")
    script = snippet.replace("@team/token-log", "./index.js") + IN_NODE
    command = ["node", "--input-type=module", "-e", script]
    done = subprocess.run(
        command, cwd=packages["tfjs"], capture_output=True, text=True, timeout=300
    )
    assert done.returncode == 0, done.stderr[-3000:]
    assert "output.sum [] Float32Array(1)" in done.stdout
