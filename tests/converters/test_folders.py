import sys

import pytest

from jaxcross.converters.folders import MANIFEST, ForeignFolderError, replacing
from tests.support import write


def put(destination, *names):
    with replacing(destination) as folder:
        for name in names:
            write(folder / name, " ".join(names))


def listing(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and path.name != MANIFEST)
    return {path.relative_to(folder).as_posix(): path.read_text() for path in files}


@pytest.mark.parametrize("platform", [sys.platform, "darwin"])
def test_replaces_its_own_files_and_keeps_the_users(platform, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "platform", platform)
    put(tmp_path / "out", "a", "old/b")
    write(tmp_path / "out/old/notes", "mine")
    put(tmp_path / "out", "c")
    assert listing(tmp_path) == {"out/c": "c", "out/old/notes": "mine"}
    assert [path.name for path in tmp_path.iterdir()] == ["out"]


def test_a_failure_leaves_the_earlier_folder(tmp_path):
    put(tmp_path / "out", "a")
    with pytest.raises(NotADirectoryError), replacing(tmp_path / "out") as folder:
        (write(folder / "a", "half") / "b").touch()
    assert listing(tmp_path) == {"out/a": "a"}


def test_a_users_file_is_not_overwritten_by_a_new_one_of_ours(tmp_path):
    put(tmp_path, "a")
    write(tmp_path / "b", "mine")
    with pytest.raises(ForeignFolderError, match="would be replaced"):
        put(tmp_path, "b")
    assert listing(tmp_path) == {"a": "a", "b": "mine"}


@pytest.mark.parametrize("name", ["folder", "file", "link", "broken"])
def test_refuses_what_it_did_not_make(name, tmp_path):
    put(tmp_path / "ours", "a")
    (tmp_path / "link").symlink_to(tmp_path / "ours")
    write(tmp_path / "folder/a", "mine")
    write(tmp_path / "file", "mine")
    write(tmp_path / "broken" / MANIFEST, "[1]")
    before = listing(tmp_path)
    with pytest.raises(ForeignFolderError, match="not made by jaxcross"):
        put(tmp_path / name, "new")
    assert listing(tmp_path) == before
