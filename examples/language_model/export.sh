#!/bin/sh
# Checks SmolLM2 against JAX, packages it, and installs the package where there is no JAX.
# Needs `pip install '.[pretrained]'`. Give another column, such as onnx+int8, as the argument.
set -eu
column=${1:-onnx}

jaxcross package --examples=pretrained/smollm2 --converters="$column" --output_dir="packages/$column"
python3 -m venv --clear without-jax
without-jax/bin/pip install --quiet "packages/$column"/*/ tokenizers huggingface-hub

module=pretrained_smollm2_$(printf %s "$column" | tr + _)
without-jax/bin/python "$(dirname "$0")/generate.py" "$module" "Why is the sky blue?"
