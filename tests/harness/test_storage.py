import subprocess
import sys

import numpy as np
import orbax.checkpoint as ocp
import pytest
import s3fs
from flax.serialization import to_bytes
from jax import ShapeDtypeStruct

from jaxcross.harness import storage
from jaxcross.harness.checkpoints.find import Step, find_steps
from jaxcross.harness.checkpoints.inputs import read_inputs
from jaxcross.harness.checkpoints.restore import restore
from jaxcross.harness.errors import UsageError
from jaxcross.harness.matrix.destination import check_output_dir
from tests.harness.checkpoints.s3 import local_bucket

FILES = {"a.txt": b"one", "logs/cnn_[(b ...)] *.log": b"two", "logs/deep/é": b""}


@pytest.fixture(scope="module")
def bucket():
    with local_bucket() as url:
        yield url


@pytest.fixture
def folder(tmp_path):
    for name, content in FILES.items():
        (tmp_path / "out" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "out" / name).write_bytes(content)
    return tmp_path / "out"


def contents(root):
    return {p.relative_to(root).as_posix(): p.read_bytes() for p in root.rglob("*") if p.is_file()}


def test_only_urls_are_remote():
    assert storage.is_remote("s3://bucket/key")
    assert storage.is_remote("gs://bucket")
    assert not any(map(storage.is_remote, ["run/10", "/a/s3://b", "file:///a", "C://runs"]))


def test_a_local_path_is_used_in_place(folder, tmp_path):
    assert storage.fetch(folder, tmp_path / "scratch") == folder
    assert storage.read_bytes(f"file://{folder}/a.txt") == b"one"
    storage.upload(folder, tmp_path / "copy")
    assert contents(tmp_path / "copy") == FILES


def test_a_folder_goes_to_s3_and_back(bucket, folder, tmp_path):
    storage.upload(folder, f"{bucket}/out/")
    storage.upload(folder, f"{bucket}/out")
    storage.upload(folder, f"{bucket}/out2")
    assert contents(storage.fetch(f"{bucket}/out/", tmp_path / "scratch")) == FILES
    log = storage.fetch(f"{bucket}/out/logs/cnn_[(b ...)] *.log", tmp_path / "scratch")
    assert (log.name, log.read_bytes()) == ("cnn_[(b ...)] *.log", b"two")
    assert storage.read_bytes(f"{bucket}/out/a.txt") == b"one"
    assert storage.list_folder(f"{bucket}/out") == [
        storage.Entry(f"{bucket}/out/a.txt", is_folder=False, size=3),
        storage.Entry(f"{bucket}/out/logs", is_folder=True, size=0),
    ]


def test_a_run_and_its_inputs_are_read_from_s3(bucket, tmp_path):
    with ocp.CheckpointManager(tmp_path) as manager:
        for step in (9, 10):
            manager.save(step, args=ocp.args.StandardSave({"w": np.full(2, step, np.float32)}))
    np.save(tmp_path / "x.npy", np.ones(2))
    storage.upload(tmp_path, f"{bucket}/run")
    steps = find_steps(f"{bucket}/run/")
    assert steps == [Step(9, f"{bucket}/run/9"), Step(10, f"{bucket}/run/10")]
    restored = restore({"w": np.zeros(2, np.float32)}, steps[-1].location)
    assert restored.variables["w"].tolist() == [10, 10]
    [([x], _, _)] = read_inputs(
        f"{bucket}/run/x.npy", ["inputs[0]"], [ShapeDtypeStruct((2,), np.float32)]
    )
    assert x.tolist() == [1, 1]


def test_what_is_missing_is_named(bucket, folder, tmp_path):
    for location in (f"{bucket}/nothing", "s3://no-bucket/key", f"{tmp_path}/nothing"):
        with pytest.raises(UsageError, match=f"{location}: it does not exist"):
            storage.fetch(location, tmp_path)
    with pytest.raises(UsageError, match=r"Cannot write to s3://no-bucket/out: .*bucket"):
        storage.upload(folder, "s3://no-bucket/out")


def test_an_output_dir_is_tried_before_the_run_and_left_as_it_was(bucket):
    with pytest.raises(UsageError, match=r"Cannot write to s3://no-bucket/out: .*bucket"):
        check_output_dir("s3://no-bucket/out")
    check_output_dir(f"{bucket}/tried")
    assert not s3fs.S3FileSystem().find("bucket/tried")


def test_files_without_a_suffix_are_told_apart_in_s3(bucket, tmp_path):
    (tmp_path / "model_1").write_bytes(to_bytes({"w": np.ones(2**12)}))
    (tmp_path / "log_2").write_text("loss: 3")
    storage.upload(tmp_path, f"{bucket}/flax")
    expected = [Step(1, f"{bucket}/flax/model_1")]
    assert find_steps(f"{bucket}/flax") == find_steps(f"{bucket}/flax/model_*") == expected


def test_missing_credentials_get_the_remedy(bucket, monkeypatch):
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    s3fs.S3FileSystem.clear_instance_cache()
    with pytest.raises(UsageError, match=r"no credentials.*AWS_ACCESS_KEY_ID"):
        storage.read_bytes(f"{bucket}/key")
    s3fs.S3FileSystem.clear_instance_cache()


def test_a_missing_extra_gets_the_install_command(bucket):
    code = (
        "import sys; sys.modules['s3fs'] = None\n"
        f"from jaxcross.harness import storage; storage.read_bytes('{bucket}/key')"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "pip install '.[s3]'" in done.stderr.splitlines()[-1]


def test_an_unknown_protocol_is_wrong_use():
    with pytest.raises(UsageError, match="Protocol not known: s4"):
        storage.read_bytes("s4://bucket/key")
