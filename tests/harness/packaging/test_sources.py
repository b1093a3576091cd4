import json
import subprocess
import sys
import zipfile

import pytest

from jaxcross.harness.catalog.local_sources import find_sources
from jaxcross.harness.catalog.sources import HarnessFile
from jaxcross.harness.errors import UsageError
from jaxcross.harness.packaging import requirements
from jaxcross.harness.packaging.rendering import write_files
from jaxcross.harness.packaging.source_package import SourceSpec, collect, write_source_package
from tests.support import write


def project(folder, files):
    for name, text in files.items():
        write(folder / name, text)
    return folder / next(iter(files))


def test_takes_just_what_is_imported_and_that_is_enough(tmp_path, monkeypatch):
    needed = {
        "app/check/harness.py": """
            import importlib, os, numpy, neighbour, editable.part
            from ..nets.mlp import width
            from loose import helper

            def build():
                from app.nets import lazy
                return importlib.import_module("app.by_name")
        """,
        "app/__init__.py": "",
        "app/check/__init__.py": "",
        "app/check/neighbour.py": "",
        "app/by_name.py": "from app.starred import *",
        "app/starred/__init__.py": "__all__ = ['listed']",
        "app/starred/listed.py": "",
        "app/nets/__init__.py": "from . import base",
        "app/nets/base.py": "import app.nets",
        "app/nets/mlp.py": "width = 3",
        "app/nets/lazy.py": "",
        "loose/helper.py": "",
    }
    unused = ["app/nets/mlp_test.py", "app/tests/__init__.py", "app/nets/data.npy", "numpy/a.py"]
    harness = project(tmp_path / "here", needed | dict.fromkeys(unused, ""))
    elsewhere = dict.fromkeys(["editable/__init__.py", "editable/part.py"], "")
    project(tmp_path / "other", {**elsewhere, "editable/unused.py": ""})
    monkeypatch.syspath_prepend(tmp_path / "other")

    files = find_sources(harness).files
    assert next(iter(files)) == "app/check/harness.py"
    assert sorted(files) == sorted(needed | elsewhere)
    assert find_sources(harness).libraries == {"numpy"}
    write_files(files, tmp_path / "copy")
    code = "import sys; sys.path += ['app/check']; import app.check.harness as h; h.build()"
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path / "copy", check=True)


@pytest.fixture
def spec(tmp_path):
    files = {"h.py": "PATH = '/data/v1'", "cfg/a.yaml": "/data/v1", "cfg/b.bin": "\0/data/v1"}
    harness = project(tmp_path / "code", files)
    return lambda **fields: SourceSpec([HarnessFile(harness, "build")], **fields)


def test_replace_rewrites_text_and_flags_but_not_data_or_originals(spec, tmp_path):
    write(tmp_path / "runs/7/weights", "\0")
    flags = [f"--checkpoint={tmp_path}/runs/7", "--inputs=/data/v1.npz"]
    include = [f"{tmp_path}/code/cfg/*", f"{tmp_path}/runs"]
    contents = collect(spec(flags=flags, include=include, replace=["/data/v1=d=2"]))
    assert contents.texts == {"h.py": b"PATH = 'd=2'", "cfg/a.yaml": b"d=2"}
    assert sorted(contents.data) == ["cfg/b.bin", "runs/7/weights"]
    assert contents.flags == [
        "--harness_file=h.py:build",
        "--checkpoint=runs/7",
        "--inputs=d=2.npz",
    ]
    assert contents.outside == ["--inputs=d=2.npz"]
    assert "/data/v1" in (tmp_path / "code/h.py").read_text()


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"replace": ["PATH"]}, "must be OLD=NEW"),
        ({"replace": ["=x"]}, "must be OLD=NEW"),
        ({"replace": ["absent=x"]}, "no copied file and no flag holds 'absent'"),
        ({"replace": ["PATH=("]}, r"h\.py:1 is not Python"),
        ({"include": ["absent*.csv"]}, "matches no file"),
        ({"flags": ["--examples=a\n--other"]}, "line break"),
    ],
)
def test_wrong_use_is_named(fields, message, spec):
    with pytest.raises(UsageError, match=message):
        collect(spec(**fields))


def test_neighbours_of_one_name_stay_apart(tmp_path):
    files = [project(tmp_path / n, {"h.py": "import model", "model.py": n}) for n in "ab"]
    texts = collect(SourceSpec([HarnessFile(file) for file in files])).texts
    assert (texts["sources_1/model.py"], texts["sources_2/model.py"]) == (b"a", b"b")


def test_pins_are_the_installed_closure_and_jaxcross_comes_as_a_wheel(tmp_path, monkeypatch):
    import jaxlib

    facts = "Metadata-Version: 2.1\nName: dated\nVersion: 1.0\nRequires-Dist: jax<0.1\n"
    write(tmp_path / "site/dated-1.0.dist-info/METADATA", facts)
    monkeypatch.syspath_prepend(tmp_path / "site")
    pins = requirements.pin(["dated", "not-installed-anywhere"])
    assert f"jaxlib=={jaxlib.__version__}" in pins.regular
    assert not [line for line in pins.regular if line.startswith(("jaxcross", "pytest", "not-"))]
    assert pins.no_deps == ["dated==1.0"]
    name, wheel = requirements.own_wheel()
    (tmp_path / name).write_bytes(wheel)
    held = zipfile.ZipFile(tmp_path / name).namelist()
    assert {"jaxcross/harness/main.py", "jaxcross/converters/runtimes/web/page.js"} <= set(held)


def test_the_package_asks_pip_only_for_what_pip_can_give(spec, tmp_path, monkeypatch):
    git = {"url": "https://example.com/r.git", "vcs_info": {"vcs": "git", "commit_id": "c0ffee"}}
    installed = {
        "backport": ("1.3", "Requires-Python: >=3.8,<3.11", None),
        "build": ("2.1+cpu", "Requires-Python: >=3.8", None),
        "cloned": ("1", "", git | {"subdirectory": "libs/a"}),
        "beside": ("1", "", {"url": "file:///work/beside", "dir_info": {}}),
        "branched": ("1", "Requires-Dist: cloned @ git+https://example.com/r.git@main", None),
        "user": ("1", "Requires-Dist: branched", None),
    }
    for name, (version, more, origin) in installed.items():
        folder = tmp_path / f"site/{name}-{version}.dist-info"
        write(folder / "METADATA", f"Name: {name}\nVersion: {version}\n{more}\n")
        if origin:
            write(folder / "direct_url.json", json.dumps(origin))
    monkeypatch.syspath_prepend(tmp_path / "site")
    monkeypatch.setenv("JAX_ENABLE_X64", "1")
    whole = spec(distributions=list(installed), flags=["--checkpoint=s3://bucket/run"])
    write_source_package(whole, tmp_path / "out")

    def lines(name):
        return (tmp_path / "out" / name).read_text().splitlines()

    cloned = "cloned @ git+https://example.com/r.git@c0ffee#subdirectory=libs/a"
    assert {"backport", "build==2.1", cloned} <= set(lines("requirements.txt"))
    assert any(line.startswith("s3fs==") for line in lines("requirements.txt"))
    assert lines("requirements-no-deps.txt")[1:] == ["branched==1", "user==1"]
    assert "- `beside @ file:///work/beside`" in lines("README.md")
    assert "export JAX_ENABLE_X64=1" in lines("run.sh")
