"""The script that `ssh.py` sends to another machine's Python, which need have nothing installed."""

import os
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

GREETING = b"jaxcross is ready\n"


def main(sources: dict[str, str], loader: str, env: dict[str, str]) -> None:
    """Serves a loader on the standard streams, from a temporary folder.

    The runtime gets a process of its own, so that the folder is removed even if it crashes.
    """
    with tempfile.TemporaryDirectory(prefix="jaxcross-") as folder:
        Path(folder, "loaders").mkdir()
        for name, text in sources.items():
            Path(folder, "loaders", name).write_text(text, "utf-8")
        replies = os.dup(1)
        server = subprocess.Popen(
            [sys.executable, "-m", "loaders.device", loader, "0", str(replies)],
            stdin=subprocess.PIPE,
            stdout=sys.stderr,
            pass_fds=[replies],
            cwd=folder,
            env={**os.environ, **env},
        )
        os.write(replies, GREETING)
        threading.Thread(target=_relay, args=[server], daemon=True).start()
        code = server.wait()
    sys.exit(f"Fatal error: signal {-code}." if code < 0 else code)


def _relay(server: "subprocess.Popen[bytes]") -> None:
    """Passes on the requests, and ends the server with the connection, even in an endless loop."""
    assert server.stdin
    while data := os.read(0, 2**16):
        server.stdin.write(data)
        server.stdin.flush()
    server.kill()
