"""The `jax2tflite`, `jax2tflite+flex` and `jax2tflite_noxla` columns."""

from __future__ import annotations

import time
from pathlib import Path
from typing import Any

from jaxcross.converters import lowered, saved_model
from jaxcross.converters.backends import TENSORFLOW
from jaxcross.converters.base import Runner
from jaxcross.converters.jax2tf_xla import save_through_jax2tf
from jaxcross.converters.litert import LiteRtConverter
from jaxcross.converters.program import Program
from jaxcross.converters.spare import MAX_SPARE_BYTES, Spare
from jaxcross.converters.weights import bind_small_weights, weight_bytes

# Past this, weights reach `TFLiteConverter` as variables, which it freezes in half the time.
_MAX_CONSTANT_BYTES = 2**24
_spare: Spare[dict[Path, bytes]] = Spare()  # A SavedModel, which `+flex` starts from too.


class Jax2Tflite(LiteRtConverter):
    """`jax2tf.convert`, then `TFLiteConverter` with built-in ops only, run in ai-edge-litert."""

    def save(self, program: Program, folder: Path, artifact_dir: Path) -> None:
        if files := _spare.take(self, program):
            for name, content in files.items():
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                (folder / name).write_bytes(content)
            return
        started = time.perf_counter()
        save_through_jax2tf(bind_small_weights(program), folder)
        seconds, paths = (
            time.perf_counter() - started,
            list(filter(Path.is_file, folder.rglob("*"))),
        )
        if sum(path.stat().st_size for path in paths) <= MAX_SPARE_BYTES:
            _spare.keep(program, {p.relative_to(folder): p.read_bytes() for p in paths}, seconds)


class Jax2TfliteFlex(Jax2Tflite):
    """As `jax2tflite`, with select TensorFlow ops (Flex) allowed. ai-edge-litert has no Flex
    delegate, so a model that holds such an op is converted but not run.
    """

    def configure(self, converter: Any, program: Program) -> None:
        ops = TENSORFLOW.load().lite.OpsSet
        converter.target_spec.supported_ops = [ops.TFLITE_BUILTINS, ops.SELECT_TF_OPS]


class Jax2TfliteNoXla(LiteRtConverter):
    """jaxcross's own lowering to plain TensorFlow ops, then `TFLiteConverter` with built-in ops
    only, run in ai-edge-litert.
    """

    def save(self, program: Program, folder: Path, artifact_dir: Path) -> None:
        apart = weight_bytes(program) > _MAX_CONSTANT_BYTES
        model = lowered.lower_program(program, "litert", weights_apart=apart)
        saved_model.save(model.fn, model.specs, folder, model.weights)
        model.dtypes.write(artifact_dir)

    def configure(self, converter: Any, program: Program) -> None:
        # By default a constant infinity becomes the largest finite float, which is another model.
        converter.canonicalizing_inf_as_min_max_float = False

    def finish(self, content: bytes) -> bytes:
        from jaxcross.converters.plain_tf.litert_file import without_overwrites

        return without_overwrites(content)

    def load(self, artifact_dir: Path) -> Runner:
        return lowered.with_real_dtypes(super().load(artifact_dir), artifact_dir)
