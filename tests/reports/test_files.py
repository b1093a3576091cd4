import os
import re
import resource
import signal
import stat

import pytest

from jaxcross.reports import files
from jaxcross.reports.errors import ReportError


def test_a_new_file_gets_its_folders_and_the_usual_permissions(tmp_path):
    files.write_atomically(tmp_path / "a/b/new", "é")
    (tmp_path / "usual").touch()
    assert (tmp_path / "a/b/new").read_bytes() == "é".encode()
    assert (tmp_path / "a/b/new").stat().st_mode == (tmp_path / "usual").stat().st_mode


def test_a_link_and_its_targets_permissions_stay(tmp_path):
    (tmp_path / "real").touch(0o640)
    (tmp_path / "link").symlink_to("real")
    files.write_atomically(tmp_path / "link", b"new")
    assert (tmp_path / "real").read_bytes() == b"new"
    assert stat.S_IMODE((tmp_path / "real").stat().st_mode) == 0o640


def test_a_pipe_is_written_to_and_not_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with os.fdopen(os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK)) as reader:
        files.write_atomically(tmp_path / "pipe", "text")
        assert reader.read() == "text"


def test_a_write_that_runs_out_of_room_changes_nothing(tmp_path):
    (tmp_path / "small").write_text("old")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        with pytest.raises(ReportError, match=r"Cannot write .*large: File too large"):
            files.write_together({tmp_path / "small": "new", tmp_path / "large": "x" * 2000})
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"small": "old"}


@pytest.mark.parametrize("name", ["file/below", "."])
def test_an_impossible_place_is_refused(tmp_path, name):
    (tmp_path / "file").touch()
    with pytest.raises(ReportError, match="Choose another place"):
        files.write_atomically(tmp_path / name, "x")


def test_slugs_are_safe_short_and_distinct():
    names = ["a/b", "a_b", "a-b", "A/b", "../..", "", "-rf", "模型", "\udcff", "x" * 999, "x" * 998]
    slugs = {files.slug(name) for name in names}
    assert len(slugs) == len(names)
    assert all(re.fullmatch(r"[a-z0-9][a-z0-9_-]{7,70}", slug) for slug in slugs)
    assert files.slug("flax/cnn_[(b ...)]").startswith("flax-cnn_-b-")
