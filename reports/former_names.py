"""The names that seven columns had in earlier releases, and what each is called now.

Stored baselines, results and flag files are read through this table.
"""

from __future__ import annotations

import fnmatch

FORMER_NAMES = {
    "jax2onnx_noxla": "onnx",
    "openvino": "onnx@openvino",
    "jax2tflite_noxla": "litert",
    "jax2tflite_fp16": "litert+fp16",
    "jax2tflite_int8": "litert+int8",
    "jax2tfjs": "tfjs",
    "jax2tf_noxla": "tensorflow",
}


def current_name(name: str) -> str:
    """Returns today's name of a column. Any name that is not a former one is returned as it is."""
    return FORMER_NAMES.get(name, name)


def renamed_matches(pattern: str) -> list[str]:
    """Returns today's names of the columns that a name or glob matches by former name alone."""
    return [
        current
        for former, current in FORMER_NAMES.items()
        if fnmatch.fnmatchcase(former, pattern) and not fnmatch.fnmatchcase(current, pattern)
    ]
