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

# A plain install has no TensorFlow, and needs none for ONNX, LiteRT and TF.js.
uv pip install --quiet --constraints locked.txt dist/*.whl
env/bin/python -c 'from jaxcross import *; import importlib.util as u; assert not u.find_spec("tensorflow")'
env/bin/jaxcross --examples=flax/cnn --nocache --fail_on_error --jobs=1
grep --quiet '\[tensorflow\]' jaxcross-report/results.json # Left out, with the remedy.
env/bin/jaxcross package --examples=flax/cnn --converters=onnx+int8,litert+int8,tfjs+fp16 --jobs=1
diff <(cd "$checkout" && git ls-files harness converters reports templates | grep -v BUILD$ | sort) \
    <(cd env/lib/python*/site-packages/jaxcross && find -- */ -type f -not -path '*__pycache__*' | sort)

# With no lock, on a Python for which the newest JAX and NumPy are built, the extra must work.
uv venv --quiet --python "$("$checkout/tools/find_python.sh" 3.13 3.14 3.12)" newest
uv pip install --quiet --python newest "jaxcross[tensorflow] @ git+file://$checkout"
newest/bin/python -m jaxcross --examples=flax/cnn,flax/nlp_seq,nnx/convnext --nocache \
    --converters=onnx,litert,tfjs,tensorflow,jax2tf_xla,jax2tflite,stablehlo --fail_on_error --jobs=1
