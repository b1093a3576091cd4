"""Builds the pinned environment of the suite `libraries/*`, and checks its models there.

Usage: python -m benchmarks.libraries [--environment=FOLDER] [any flags of jaxcross]
"""

import argparse
import os
import subprocess
import sys
from pathlib import Path

SUITE = Path(__file__).parent


def build_environment(folder: Path) -> Path:
    """Installs the pinned libraries into a virtual environment, and returns its Python."""
    uv, python = [sys.executable, "-m", "uv", "--quiet", "--no-config"], folder / "bin/python"
    subprocess.run(
        [*uv, "venv", "--allow-existing", "--python", sys.executable, folder], check=True
    )
    subprocess.run([*uv, "pip", "sync", "--python", python, SUITE / "requirements.txt"], check=True)
    return python


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--environment", type=Path, default=Path(".venv-libraries"))
    options, flags = parser.parse_known_args()
    python = build_environment(options.environment.absolute())
    files = [f"--harness_file={file}" for file in sorted(SUITE.glob("models/*.py"))]
    command = [python, "-m", "jaxcross", *files, "--converters=onnx,litert", *flags]
    this_checkout = {**os.environ, "PYTHONPATH": str(SUITE.parents[1])}
    return subprocess.run(command, env=this_checkout, check=False).returncode


if __name__ == "__main__":
    sys.exit(main())
