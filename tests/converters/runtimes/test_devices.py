"""The Arm columns, and `host=` against an sshd that these tests start on loopback."""

import getpass
import os
import shutil
import socket
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import psutil
import pytest

from jaxcross.converters.backends import UnavailableError
from jaxcross.converters.columns.runtimes.devices import HOST
from jaxcross.converters.registry import new_converter
from jaxcross.converters.runtimes.hosts import arm64, emulator
from jaxcross.converters.runtimes.hosts.wheels import PythonPlatform
from jaxcross.converters.runtimes.remote.server import stop_all
from jaxcross.converters.runtimes.remote.ssh import LostConnectionError
from jaxcross.converters.stateful import StatefulProgram
from tests.converters.programs import assert_agrees, floats, loaded, program_of, started
from tests.converters.runtimes.test_elsewhere import run
from tests.support import wait_for, write

SSHD = shutil.which("sshd", path=f"{os.environ['PATH']}:/usr/sbin")
X = floats(2, 8)
DENSE = program_of(lambda w, x: [x @ w], [X], [floats(8, 8)])
# Ends the device's ssh session as an artifact arrives, once for each file `cut`.
CUTTER = """
    import os, pathlib, sys

    def cut(event, args, flag=pathlib.Path.home() / "cut"):
        if event == "os.rename" and "artifact-" in str(args[1]) and flag.exists():
            flag.unlink()
            os.kill(int(os.environ["SESSION"]), 9)

    sys.addaudithook(cut)
"""


def script(path, text):
    write(path, f"#!/bin/sh\n{text}\n").chmod(0o755)


@pytest.fixture(scope="module")
def device(tmp_path_factory):
    """The home of a machine `pi` with a bare Python. The `ssh` on the PATH knows only of that."""
    if not (SSHD and shutil.which("ssh")):
        pytest.skip("OpenSSH's server is not installed.")
    home = tmp_path_factory.mktemp("device")
    for name in ("host", "user"):
        subprocess.run(["ssh-keygen", "-qt", "ed25519", "-N", "", "-f", home / name], check=True)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    venv.create(home / "python", symlinks=True)
    site = sysconfig.get_path("purelib", vars={"base": home / "python"})
    write(Path(site, "sitecustomize.py"), CUTTER)
    script(home / "bin/python3", f'printf Hello; SESSION=$PPID exec {home}/python/bin/python "$@"')
    script(home / "client/ssh", f'exec {shutil.which("ssh")} -F {home}/ssh_config "$@"')
    (home / "tmp").mkdir()
    write(home / "known_hosts", f"pi {(home / 'host.pub').read_text()}")
    write(
        home / "ssh_config",
        f"""
        Host pi
            HostKeyAlias pi
        Host *
            HostName 127.0.0.1
            Port {port}
            IdentityFile {home}/user
            IdentityAgent none
            UserKnownHostsFile {home}/known_hosts
            GlobalKnownHostsFile none
        """,
    )
    write(
        home / "sshd_config",
        f"""
        ListenAddress 127.0.0.1:{port}
        HostKey {home}/host
        AuthorizedKeysFile {home}/user.pub
        AuthenticationMethods publickey
        PidFile none
        PermitUserRC no
        StrictModes no
        SetEnv HOME={home} PATH={home}/bin TMPDIR={home}/tmp
        """,
    )
    if os.geteuid() == 0:
        Path("/run/sshd").mkdir(exist_ok=True)  # sshd's empty root for unprivileged processes.
    sshd = psutil.Popen([SSHD, "-D", "-E", home / "log", "-f", home / "sshd_config"])
    try:
        wait_for(sshd.net_connections, 20)
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("PATH", f"{home}/client:{os.environ['PATH']}")
            yield home
    finally:
        stop_all()
        sshd.terminate()
        sshd.wait()


@pytest.mark.slow
def test_a_machine_with_only_python_is_checked_and_timed_and_a_lost_connection_costs_one_cell(
    device, tmp_path
):
    (device / "cut").touch()
    host = f"--converter_option=litert+int8.host={getpass.getuser()}@pi"
    done = run(tmp_path, "dense,stream", "litert+int8", host, "--benchmark")
    lost, other = sorted(done.cells.values(), key=lambda cell: cell["status"] == "pass")
    assert (lost["status"], other["status"]) == ("unavailable", "pass")
    assert "@pi was lost" in lost["message"]
    assert other["placement"]["adapter"].endswith("@pi")
    assert 0 < other["timing"]["median_seconds"] < other["timing"]["load_seconds"]
    assert len(list(device.glob(".cache/jaxcross/wheels/*"))) == 1
    (again,) = run(tmp_path, other["example"], "litert+int8", host).cells.values()
    assert (again["status"], again["cached"]) == ("pass", False)
    wait_for(lambda: not any((device / "tmp").iterdir()), 20)


@pytest.mark.slow
def test_a_machines_own_runtime_is_used_and_a_lost_state_is_no_mismatch(device, tmp_path):
    site = Path(sysconfig.get_path("purelib", vars={"base": device / "python"}))
    own = write(site / "own.pth", sysconfig.get_path("purelib"))
    step = program_of(lambda x, total: [total, total + x], [X, X])
    program = StatefulProgram("sum", {"step": step}, [X], ["total"])
    converter = started("onnx", host="pi")
    own.unlink()
    assert not list(device.glob(".cache/jaxcross/wheels/onnxruntime*"))
    with loaded(converter, program, tmp_path) as session:
        session.call("step", [X])
        assert (session.call("step", [X])[0] == 2 * X).all()
        converter.host.server().stop()
        with pytest.raises(LostConnectionError):
            session.call("step", [X])


def test_an_unknown_host_key_is_refused_with_the_remedy(device):
    known = (device / "known_hosts").read_text()
    with pytest.raises(UnavailableError, match=r"verification failed.\nCheck that `ssh stranger`"):
        started("onnx", host="stranger")
    assert (device / "known_hosts").read_text() == known


@pytest.mark.parametrize(
    "text", ["", "-V", "me@-V", "-l@pi", "pi -V", "pi;true", "$(true)@pi", "`true`", "pi:22", "%h"]
)
def test_a_host_that_could_be_an_option_or_shell_text_is_refused(text):
    with pytest.raises(ValueError, match="give USER@MACHINE"):
        HOST.parse(text)


@pytest.mark.parametrize("text", ["pi", "Me.Too@pi-5.local", "me@127.0.0.1", "me@::1"])
def test_a_host_is_a_name_or_an_address(text):
    assert HOST.parse(f" {text} ") == text


@pytest.mark.parametrize(
    ("machine", "system", "release", "triple"),
    [
        ("aarch64", "glibc", "2.41", "aarch64-manylinux_2_40"),
        ("aarch64", "glibc", "2.30", "aarch64-manylinux_2_28"),
        ("arm64", "macOS", "14.5", "aarch64-apple-darwin"),
        ("32-bit", "glibc", "2.36", None),
    ],
)
def test_a_device_gets_wheels_that_its_system_can_load(machine, system, release, triple):
    assert PythonPlatform("3.11", machine, system, release).triple == triple


@pytest.mark.slow
@pytest.mark.skipif(arm64.is_native(), reason="This machine emulates nothing.")
def test_arm_cores_are_emulated_and_never_timed(tmp_path):
    if reason := emulator.missing("cortex-a53"):
        pytest.skip(reason)
    flags = "--benchmark", "--converter_option=litert+int8@arm64.cpu=cortex-a53"
    done = run(tmp_path, "gain", "onnx@arm64,litert+int8@arm64", *flags)
    assert list(done.statuses.values()) == ["pass", "pass"]
    adapters = "cortex-a76", "XNNPACK on cortex-a53"
    for cell, adapter in zip(done.cells.values(), adapters, strict=True):
        assert (cell["placement"]["adapter"], cell["timing"]) == (adapter, None)
        assert any("on aarch64" in note for note in cell["notes"])


def test_an_arm_machine_runs_the_arm_columns_itself(monkeypatch, tmp_path):
    monkeypatch.setattr("platform.machine", lambda: "aarch64")
    with loaded(converter := started("litert@arm64"), DENSE, tmp_path) as model:
        assert_agrees(model, DENSE, [X])
        assert not converter.where(tmp_path).software
        assert "own Arm CPU" in converter.notes[-1]


@pytest.mark.skipif(arm64.is_native() or sys.platform != "linux", reason="qemu is not used here.")
def test_without_an_installer_the_arm_columns_give_the_remedy(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("JAXCROSS_CACHE_DIR", str(tmp_path))
    assert "Put micromamba on the PATH" in new_converter("onnx+int8@arm64").missing()
    script(tmp_path / "qemu-aarch64", "echo cortex-a53 cortex-a76")
    assert emulator.qemu("cortex-a76") == str(tmp_path / "qemu-aarch64")
    with pytest.raises(UnavailableError, match="Put micromamba on the PATH"):
        emulator.qemu("neoverse-v1")
