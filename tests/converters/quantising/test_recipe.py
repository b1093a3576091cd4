import flax.linen as nn
import jax
import numpy as np
import pytest
from flax import nnx

import jaxcross
from jaxcross.converters.quantising.recipe import (
    LayerPrecision,
    Recipe,
    RecipeError,
    Recipes,
    Rounding,
)
from jaxcross.harness.models.example import Row
from jaxcross.harness.models.flatten import FlatModel
from tests.converters.passes.support import trained
from tests.converters.programs import started

NAMES = ["Net/block.0/dense", "Net/block.1/dense", "Net/head#1", "Net/head#2", "a[0]"]
RECIPE = Recipe("net", "onnx+int8", Rounding(compensation=True), {'Net/"x".0': LayerPrecision.FP16})


def read(folder, content):
    (folder / "r.toml").write_bytes(content if isinstance(content, bytes) else content.encode())
    return Recipes.read(str(folder / "r.toml")).of("any", "onnx+int8")


def test_reads_what_it_wrote_however_that_was_saved(tmp_path):
    text = RECIPE.to_toml()
    for content in (text, "\ufeff" + text.replace("\n", " \r\n"), text.replace("fp16", " FP16")):
        assert read(tmp_path, content) == RECIPE


def test_version_1_still_opens(tmp_path):
    text = 'format_version = 1\n[rounding]\nclipping = false\n[layers]\n"a/b" = "int8_weights"'
    assert read(tmp_path, text) == Recipe("", "", Rounding(False), {"a/b": LayerPrecision.WEIGHTS})


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "neither"),
        ("[layers\n", "line 1"),
        ("[layer]", "'layer' is none of"),
        ('[layers]\na = "int7"', "Choose from float32"),
        ('[layers]\nblock.0 = "fp16"', "in quotes"),
        ("[rounding]\nclipping = 1", "true or false"),
        ("format_version = 2", "Upgrade"),
        ("[layers]".encode("utf-16"), "not UTF-8"),
        pytest.param("a = " + "[" * 9999, "nested too deeply", id="deep"),
        pytest.param("#" * 2**21, "larger than 1 MiB", id="large"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(content, cause, tmp_path):
    with pytest.raises(RecipeError, match=cause):
        read(tmp_path, content)


@pytest.mark.parametrize(
    ("pattern", "matched"),
    [
        ("Net/block.0", [0]),
        ("*/dense", [0, 1]),
        ("Net/head", [2, 3]),
        ("Net/head#2", [3]),
        ("a[0]", [4]),
    ],
)
def test_a_name_stands_for_a_layer_a_module_or_a_glob(pattern, matched):
    assert [*Recipe(layers={pattern: LayerPrecision.FP16}).precisions(NAMES)] == [
        NAMES[i] for i in matched
    ]


def test_a_name_of_no_layer_is_an_error_with_the_nearest():
    with pytest.raises(RecipeError, match=r"'Net/block\.2', no layer .* nearest are Net/block"):
        Recipe(layers={"Net/block.2": LayerPrecision.FP16}).precisions(NAMES)


def test_a_folder_gives_each_cell_its_own(tmp_path):
    (tmp_path / "a.toml").write_text(RECIPE.to_toml())
    recipes = Recipes.read(str(tmp_path))
    assert recipes.of("net_[(b ...)]", "onnx+int8") == RECIPE
    assert recipes.of("net", "litert+int8") == recipes.of("other", "onnx+int8") == Recipe()


def names_in(harness, column):
    program = FlatModel.of(harness).program(Row("m", "m"))
    return [layer.name for layer in started(column).quantisable(program).quantiser.layers]


@pytest.mark.parametrize("column", ["onnx+int8", "litert+int8"])
def test_layers_are_named_by_their_modules_or_their_variables(column):
    class Net(nnx.Module):
        def __init__(self, rngs):
            self.stem, self.norm = nnx.Conv(3, 8, (3, 3), rngs=rngs), nnx.BatchNorm(8, rngs=rngs)
            self.heads = nnx.List([nnx.Linear(8, 8, rngs=rngs) for _ in range(2)])

        def __call__(self, x):
            return self.heads[1](self.heads[0](self.norm(self.stem(x))))

    x = np.ones((1, 4, 4, 3), np.float32)
    graph, shapes = nnx.split(nnx.eval_shape(lambda: Net(nnx.Rngs(0))))
    found = names_in(jaxcross.ModelHarness.from_nnx(nnx.merge(graph, trained(shapes)), [x]), column)
    assert found == ["Net/Conv", "heads/0", "heads/1"]
    linen = nn.Sequential([nn.Dense(8), nn.Dense(4)])
    variables = trained(jax.eval_shape(lambda: linen.init(jax.random.key(0), x)))
    harness = jaxcross.ModelHarness.from_linen(linen, variables, [x])
    assert names_in(harness, column) == ["Sequential/layers_0", "Sequential/layers_1"]
