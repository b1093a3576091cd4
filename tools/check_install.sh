#!/usr/bin/env bash
# Installs jaxcross as users do, from a wheel and from a git URL, and runs it outside the checkout.
# Usage: tools/check_install.sh EMPTY_FOLDER
set -euo pipefail
checkout=$(cd "$(dirname "$0")/.." && pwd)
mkdir -p "$1"
cd "$1"

# The wheel is built from the source distribution, which checks both.
uv build --quiet --out-dir dist "$checkout"
uv export --quiet --project "$checkout" --frozen --no-emit-project --no-hashes --all-extras >locked.txt
uv venv --quiet --python python3 env
export VIRTUAL_ENV=$PWD/env

uv pip install --quiet --constraints locked.txt dist/*.whl
env/bin/jaxcross --examples=flax/cnn --nocache --fail_on_error --jobs=1
grep --quiet jax2tfjs jaxcross-report/convert_models_results.md # Listed as not installed.
diff <(cd "$checkout" && git ls-files harness converters reports templates | grep -v BUILD$ | sort) \
    <(cd env/lib/python*/site-packages/jaxcross && find -- */ -type f -not -path '*__pycache__*' | sort)

uv pip install --quiet --reinstall-package jaxcross --no-deps "git+file://$checkout"
env/bin/python -m jaxcross --examples=flax/cnn --converters=stablehlo --nocache --fail_on_error
