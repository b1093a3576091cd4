import itertools
import os
import shutil
import threading
from pathlib import Path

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


def test_replaces_its_own_files_and_keeps_the_users(tmp_path):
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
    (tmp_path / "link").symlink_to(tmp_path / "folder")
    write(tmp_path / "folder/a", "mine")
    write(tmp_path / "file", "mine")
    write(tmp_path / "broken" / MANIFEST, "[1]")
    before = listing(tmp_path)
    with pytest.raises(ForeignFolderError, match="not made by jaxcross"):
        put(tmp_path / name, "new")
    assert listing(tmp_path) == before


def test_at_every_step_the_users_files_are_in_place_and_no_models_mix(tmp_path, monkeypatch):
    """A copy of the folder before each move is what SIGKILL would leave at that instant."""
    out, rename, moments = tmp_path / "out", os.rename, []
    put(out, "graph", "data/weights", "stale")
    mine = {"notes": "mine", "data/photo": "mine"}
    for name in mine:
        write(out / name, "mine")

    def watched(*paths):
        moments.append(shutil.copytree(out, tmp_path / str(len(moments))))
        rename(*paths)

    with monkeypatch.context() as patch:
        patch.setattr(os, "rename", watched)
        put(out, "graph", "data/weights")
    assert len(moments) == 5
    for folder in moments:
        found = listing(folder)
        assert mine.items() <= found.items()
        assert len({found[name] for name in ("graph", "data/weights") if name in found}) <= 1
        put(folder, "graph")
        assert listing(folder) == {"graph": "graph", **mine}


@pytest.mark.parametrize("step", range(5))
def test_ctrl_c_at_any_step_leaves_the_earlier_folder(step, tmp_path, monkeypatch):
    put(tmp_path, "a", "b", "c")
    before, rename, steps = listing(tmp_path), os.rename, itertools.count()

    def interrupted(*paths):
        rename(*paths)
        if next(steps) == step:
            raise KeyboardInterrupt

    monkeypatch.setattr(os, "rename", interrupted)
    with pytest.raises(KeyboardInterrupt):
        put(tmp_path, "a", "new/d")
    assert listing(tmp_path) == before
    assert len(list(tmp_path.iterdir())) == 4


def test_writers_take_turns(tmp_path):
    out, second = tmp_path / "out", threading.Thread(target=put, args=(tmp_path / "out", "b", "c"))
    with replacing(out) as folder:
        second.start()
        second.join(0.2)
        assert second.is_alive()
        write(folder / "a", "first")
    second.join()
    assert listing(out) == {"b": "b c", "c": "b c"}


def test_modes_links_and_the_working_directory_stay(tmp_path, monkeypatch):
    put(tmp_path / "out", "a", "b")
    (tmp_path / "out/a").chmod(0o600)
    (tmp_path / "link").symlink_to("out")
    monkeypatch.chdir(tmp_path / "out")
    put(tmp_path / "link", "a")
    put(Path(), "a", "c")
    assert (Path("a").read_text(), Path("a").stat().st_mode & 0o777) == ("a c", 0o600)
    assert (tmp_path / "link").is_symlink()
    assert Path.cwd() == tmp_path / "out"


def test_a_manifest_reaches_nothing_outside_its_folder(tmp_path):
    mine = write(tmp_path / "mine", "mine")
    write(tmp_path / "out" / MANIFEST, f'{{"files": ["../mine", "{mine}"]}}')
    put(tmp_path / "out", "a")
    assert mine.exists()
