import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from jaxcross.harness.checkpoints.find import Step, find_steps, select_steps
from jaxcross.harness.errors import UsageError


def make(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text("{}")
    return root


def names(steps):
    return [Path(step.location).name for step in steps]


@pytest.mark.parametrize(
    "pattern",
    [
        "{}/default/_METADATA",
        "{}/model.safetensors",
        "step_{:06}/_METADATA",
        "checkpoint-{}/flax_model.msgpack",
        "checkpoint_{}",
        "step_{}.safetensors",
        "model.ckpt-{}",
        "model.ckpt-{}.npz",
        "{}_Step-500.ckpt",
        "resnet50_epoch{}.msgpack",
        "policy_{}.eqx",
    ],
)
def test_steps_are_ordered_by_number(tmp_path, pattern):
    make(tmp_path, *map(pattern.format, (9, 100, 10)), "events.out.tfevents.170000", "log_999")
    make(tmp_path, "eval_500.json", "samples_900/image.png")
    assert [step.number for step in find_steps(tmp_path)] == [9, 10, 100]
    assert select_steps(tmp_path, "all") == find_steps(tmp_path)
    assert names(select_steps(tmp_path, "latest")) == [pattern.format(100).split("/")[0]]
    assert [step.number for step in select_steps(tmp_path, "10")] == [10]


def test_a_file_or_a_step_folder_is_its_own_step(tmp_path):
    make(tmp_path, "best.npz", "7/_CHECKPOINT_METADATA", "7/agent_1/_METADATA")
    make(tmp_path, "hub/model-00001-of-00002.safetensors", "hub/model-00002-of-00002.safetensors")
    for name, number in (("best.npz", None), ("7", 7), ("hub", None)):
        assert select_steps(tmp_path / name, "latest") == [Step(number, str(tmp_path / name))]


def test_unfinished_saves_are_skipped(tmp_path):
    make(tmp_path, "1/_METADATA", "2.orbax-checkpoint-tmp-17/_METADATA", "checkpoint_tmp")
    make(tmp_path, "tmp-checkpoint-3/model.safetensors", "step_4.npz.tmp", "7/default/_METADATA")
    make(tmp_path, "tmp_8/_METADATA", "9.tmp-1234/_METADATA")
    (tmp_path / "5").mkdir()
    (tmp_path / "step_6.npz").touch()
    (tmp_path / "7/_CHECKPOINT_METADATA").write_text('{"commit_timestamp_nsecs": null}')
    assert names(find_steps(tmp_path)) == ["1"]
    with pytest.raises(UsageError, match="unfinished"):
        find_steps(tmp_path / "2.orbax-checkpoint-tmp-17")


def test_a_run_whose_only_save_is_uncommitted_has_no_step(tmp_path):
    make(tmp_path, "7/_METADATA")
    (tmp_path / "7/_CHECKPOINT_METADATA").write_text('{"commit_timestamp_nsecs": null}')
    with pytest.raises(UsageError, match="no finished checkpoint"):
        find_steps(tmp_path)


def test_other_numbered_files_are_no_steps_beside_real_ones(tmp_path):
    assert names(find_steps(make(tmp_path, "step_1.npz", "batch_99.npz"))) == ["step_1.npz"]


@pytest.mark.parametrize(
    "files", [("layer1.npz", "layer2.npz"), ("params/_METADATA", "ema2/_METADATA")]
)
def test_the_numbered_parts_of_one_save_are_no_steps(tmp_path, files):
    assert find_steps(make(tmp_path / "gpt2", *files)) == [Step(None, str(tmp_path / "gpt2"))]


def test_two_series_are_ambiguous_until_the_error_is_followed(tmp_path):
    run = make(tmp_path / "a gan", "checkpoint_100", "disc_checkpoint_200", "7/_METADATA")
    with pytest.raises(UsageError, match="3 series") as error:
        select_steps(run, "latest")
    flags = [shlex.split(line)[0] for line in str(error.value).splitlines()[1:]]
    chosen = [names(find_steps(flag.removeprefix("--checkpoint="))) for flag in flags]
    assert chosen == [["7"], ["checkpoint_100"], ["disc_checkpoint_200"]]
    with pytest.raises(UsageError, match=r"(?s)named 'gen_' and a number.*disc_checkpoint_\*"):
        find_steps(run / "gen_*")

    (make(run, "checkpoint_300") / "checkpoint").write_text(
        'model_checkpoint_path: "checkpoint_100"'
    )
    assert names(find_steps(run)) == names(find_steps(run / "checkpoint_*")) == ["checkpoint_100"]
    assert names(find_steps(run / "disc_checkpoint_*")) == ["disc_checkpoint_200"]


def test_a_step_that_cannot_be_read_is_not_passed_over(tmp_path):
    make(tmp_path, "step_1.npz", "step_1.pkl", "step_2.pkl")
    assert names(find_steps(tmp_path)) == ["step_1.npz", "step_2.pkl"]


@pytest.mark.parametrize(
    "content",
    [
        b'model_checkpoint_path: "model.ckpt-20"\nall_model_checkpoint_paths: "model.ckpt-30"\n',
        b'all_model_checkpoint_paths: "x"\r\nmodel_checkpoint_path:"/old/run/model.ckpt-20"\r\n',
        b'\xef\xbb\xbfmodel_checkpoint_path: "C:\\\\runs\\\\model.ckpt\\05520"',
        "model_checkpoint_path: 'model.ckpt-20.npz'\r\n".encode("utf-16"),
    ],
)
def test_tensorflows_state_file_hides_higher_steps(tmp_path, content):
    make(tmp_path, "model.ckpt-10.npz", "model.ckpt-20.npz", "model.ckpt-30.npz")
    (tmp_path / "checkpoint").write_bytes(content)
    assert names(find_steps(tmp_path)) == ["model.ckpt-10.npz", "model.ckpt-20.npz"]
    with pytest.raises(UsageError, match=r"no step 30\. Its steps are: 10, 20\."):
        select_steps(tmp_path, "30")


def test_coachs_state_file_wins(tmp_path):
    make(tmp_path, "1_Step-900.ckpt", "2_Step-500.ckpt", "3_Step-100.ckpt")
    (tmp_path / ".coach_checkpoint").write_text("2_Step-500.ckpt\n")
    (tmp_path / "checkpoint").write_text('model_checkpoint_path: "3_Step-100.ckpt"')
    assert names(select_steps(tmp_path, "latest")) == ["2_Step-500.ckpt"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('model_checkpoint_path: "model.ckpt-1"', r"names model\.ckpt-1, which is missing.*: 10\."),
        ("", "does not name one checkpoint"),
        ('model_checkpoint_path: "model.ckpt-10', "does not name one checkpoint"),
    ],
)
def test_a_bad_state_file_is_no_reason_to_guess(tmp_path, content, message):
    (make(tmp_path, "model.ckpt-10") / "checkpoint").write_text(content)
    with pytest.raises(UsageError, match=message):
        find_steps(tmp_path)


def test_wrong_use_is_explained(tmp_path):
    with pytest.raises(UsageError, match=r"no finished checkpoint \(it holds notes\.txt\)"):
        find_steps(make(tmp_path, "notes.txt"))
    with pytest.raises(UsageError, match="latest, all or a number, not 'best'"):
        select_steps(tmp_path, "best")
    with pytest.raises(UsageError, match="Step 1 is there twice"):
        select_steps(make(tmp_path, "step_1.npz", "step_1.msgpack"), "latest")


def test_finding_imports_no_heavy_library(tmp_path):
    code = (
        "import sys; from jaxcross.harness.checkpoints.find import find_steps;"
        "find_steps(sys.argv[1]); print(*{'jax', 'numpy', 'fsspec'} & set(sys.modules))"
    )
    command = [sys.executable, "-c", code, make(tmp_path, "1/_METADATA")]
    assert subprocess.check_output(command, text=True).strip() == ""
