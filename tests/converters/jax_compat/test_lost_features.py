"""A private name that JAX has dropped costs only the feature that needs it."""

import pkgutil

import jax
import numpy as np
import pytest

from jaxcross.converters.backends import LostFeatureError
from jaxcross.converters.exporters.tensorflow.convert import lower
from jaxcross.converters.jax_compat import health
from jaxcross.converters.jax_compat.features import Feature
from jaxcross.harness.tasks import executables
from tests.support import jaxcross, write

pytestmark = pytest.mark.quick

X = jax.ShapeDtypeStruct((3,), np.float32)
PRIVATE_NAMES = {
    Feature.SYMBOLIC_SIZES: ["jax._src.export.shape_poly:solve_dim_vars"],
    Feature.REFERENCES: ["jax._src.state.discharge:discharge_state"],
    Feature.HIGH_LEVEL: [
        "jax.interpreters.partial_eval:lower_jaxpr2",
        "jax._src.interpreters.partial_eval:lower_jaxpr2",
    ],
    Feature.PALLAS: ["jax._src.pallas.hlo_interpreter:pallas_call_hlo_interpret"],
    Feature.DEFINITIONS: [
        "jax.interpreters.mlir:_lowerings",
        "jax._src.interpreters.mlir:_lowerings",
    ],
    Feature.SOURCE_LINES: ["jaxlib._jax:Traceback.raw_frames"],
    Feature.LOCAL_PYTREES: ["jax.tree_util:default_registry"],
    Feature.EXECUTABLES: ["jax._src.compilation_cache:_cache"],
}


def remove(monkeypatch, feature):
    for name in PRIVATE_NAMES[feature]:
        module, _, path = name.partition(":")
        owner, _, attribute = path.rpartition(".")
        monkeypatch.delattr(pkgutil.resolve_name(f"{module}:{owner}"), attribute, raising=False)


def test_nothing_is_lost_with_this_jax():
    assert [problem for problem in health.problems() if "cannot" in problem] == []


@pytest.mark.parametrize("feature", PRIVATE_NAMES, ids=lambda feature: feature.name)
def test_one_feature_is_lost_and_plain_models_still_lower(feature, monkeypatch):
    health.problems()  # JAX compiles what it needs while it still has its own names.
    remove(monkeypatch, feature)
    problem, *others = (problem for problem in health.problems() if "cannot" in problem)
    # Pallas kernels are written with references, so they are lost with those.
    assert len(others) == (feature is Feature.REFERENCES)
    assert feature.value in problem
    assert "pip install 'jax<=" in problem
    assert lower(lambda x: [jax.nn.softmax(x * 2)], [X])


def test_a_model_that_needs_the_feature_is_told_so(monkeypatch):
    scale = jax.new_ref(np.float32(2))
    lower(lambda x: [x * scale[...]], [X])
    remove(monkeypatch, Feature.REFERENCES)
    with pytest.raises(LostFeatureError, match=r"cannot lower a model that uses `jax\.new_ref`"):
        lower(lambda x: [x * scale[...]], [X])


def test_without_the_store_of_compiled_code_jax_keeps_its_settings(monkeypatch, tmp_path):
    before = jax.config.values.copy()
    remove(monkeypatch, Feature.EXECUTABLES)
    with executables.kept_in(tmp_path):
        assert jax.config.values == before


def test_only_the_rows_that_need_the_feature_are_unavailable(tmp_path):
    write(
        tmp_path / "models.py",
        """
        import jax, jaxcross, numpy as np
        from jax._src.export import shape_poly

        del shape_poly.solve_dim_vars

        @jaxcross.example("double", polymorphic_shapes=[("(b,)",)])
        def double():
            return jaxcross.ModelHarness(lambda _, x: x * 2, {}, [np.ones(3, np.float32)])
        """,
    )
    flags = ("--harness_file=models.py", "--converters=onnx")
    run = jaxcross(*flags, "--nocache", cwd=tmp_path)
    fixed, symbolic = run.cells.values()
    assert (fixed["status"], symbolic["status"]) == ("pass", "unavailable")
    assert Feature.SYMBOLIC_SIZES.value in symbolic["message"]


def test_a_newer_jax_is_pointed_out(monkeypatch):
    monkeypatch.setattr(jax, "__version__", "99.0.1.dev3")
    (problem,) = health.problems()
    assert "JAX 99.0.1.dev3 is newer than any" in problem
