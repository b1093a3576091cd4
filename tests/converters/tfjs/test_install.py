import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from jaxcross.converters.backends import UnavailableError
from jaxcross.converters.registry import new_converter
from jaxcross.converters.runtimes.web import servers
from tests.support import write


@pytest.fixture
def programs(tmp_path, monkeypatch):
    """Gives an empty cache, and a PATH with only the shell scripts asked for."""
    mkdir = shutil.which("mkdir")
    monkeypatch.setenv("JAXCROSS_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))

    def add(**scripts):
        for name, body in scripts.items():
            write(tmp_path / "bin" / name, "#!/bin/sh", body.replace("mkdir", mkdir)).chmod(0o755)

    return add


def test_missing_node_and_npm_name_the_remedy(programs):
    assert "Node.js is not on the PATH. Install Node.js" in new_converter("tfjs").missing()
    programs(node="")
    with pytest.raises(UnavailableError, match=r"npm is not on the PATH.*nodejs\.org"):
        servers.NODE_PACKAGES.installed()
    (servers.NODE_PACKAGES.folder / "node_modules").mkdir(parents=True)
    assert servers.NODE_PACKAGES.missing() is None


def test_parallel_workers_install_once_and_run_no_scripts(programs, tmp_path):
    programs(node="", npm=f'echo "$@" >> {tmp_path}/calls; mkdir node_modules')
    assert str(servers.NODE_PACKAGES.folder) in new_converter("tfjs").announcement()
    with ThreadPoolExecutor(4) as pool:
        folders = set(pool.map(lambda _: servers.NODE_PACKAGES.installed(), range(4)))
    (call,) = (tmp_path / "calls").read_text().splitlines()
    assert call.startswith("ci --ignore-scripts")
    assert folders == {servers.NODE_PACKAGES.folder}
    assert new_converter("tfjs").announcement() is None


def test_a_failed_install_leaves_nothing_that_looks_whole(programs):
    programs(node="", npm="mkdir node_modules; echo npm error ETIMEDOUT >&2; exit 1")
    with pytest.raises(UnavailableError, match="ETIMEDOUT"):
        servers.NODE_PACKAGES.installed()
    assert not list(servers.NODE_PACKAGES.folder.parent.rglob("node_modules"))


@pytest.mark.parametrize("own", [servers.NODE_PACKAGES, servers.BROWSER_PACKAGES])
def test_the_lock_pins_by_digest_and_names_no_registry(own):
    lock = json.loads((own.source / "package-lock.json").read_text())
    assert lock["packages"][""]["dependencies"] == own.pins
    packages = [package for name, package in lock["packages"].items() if name]
    assert packages
    assert all("integrity" in package and "resolved" not in package for package in packages)
