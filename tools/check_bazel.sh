#!/usr/bin/env bash
# Runs the main job and two tests under Bazel, which comes from conda-forge if micromamba is here.
# Usage: tools/check_bazel.sh EMPTY_FOLDER
set -euo pipefail
cd "$(dirname "$0")/.."
mkdir -p "$1"

startup=(bazel "--output_user_root=$1/root")
if command -v micromamba >/dev/null; then
    micromamba create --yes --quiet --prefix "$1/conda" --override-channels --channel conda-forge \
        "bazel=$(cat .bazelversion)"
    # The package's `bazel` wrapper splits arguments at spaces, and its helper programs find their
    # libraries only from this output root.
    startup=("$1/conda/bin/bazel-real" "--output_user_root=$1/conda/share/bazel")
    export JAVA_HOME=$1/conda/lib/jvm
fi
options=(--experimental_convenience_symlinks=ignore --noshow_progress)
trap '"${startup[@]}" shutdown' EXIT

"${startup[@]}" run "${options[@]}" //harness:main --examples=flax/cnn,flax/resnet50 \
    --converters=jax2tf_xla --fail_on_error "--output_dir=$1/report" -- --nocache
grep --quiet flax/resnet50 "$1/report/convert_models_results.md"
"${startup[@]}" build "${options[@]}" //...
"${startup[@]}" test "${options[@]}" //tests:harness/verdicts/test_judge //examples/ci:models_test
