import pytest

from jaxcross.harness.main import main
from tests.support import Finished


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Runs a command in this process and in an empty folder."""
    monkeypatch.chdir(tmp_path)

    def run(*words):
        code = main(words)
        return Finished(code, *capsys.readouterr(), tmp_path)

    return run
