import importlib
import inspect
import subprocess
import sys

import jax
import numpy as np
import pytest

from jaxcross.harness.models.flatten import FlatModel
from jaxcross.harness.zoo import ops
from tests.harness.zoo.helpers import outputs_of_two_trials


@pytest.mark.parametrize("example", ops.EXAMPLES, ids=lambda example: example.name)
def test_a_case_follows_its_inputs_and_traces_in_every_variant(example):
    model = FlatModel.of(example.build())
    pairs = outputs_of_two_trials(model)
    assert any((first != second)[np.isfinite(first)].any() for first, second in pairs)
    for row in example.rows()[1:]:
        program = model.program(row)
        assert program.is_symbolic
        assert len(jax.eval_shape(program.fn, *program.input_specs)) == len(pairs)


def test_the_index_lists_every_case_and_none_runs_by_default():
    listed = {example.builder for example in ops.EXAMPLES}
    modules = [importlib.import_module(name) for name in {b.partition(":")[0] for b in listed}]
    written = {
        f"{module.__name__}:{name}"
        for module in modules
        for name, function in inspect.getmembers(module, inspect.isfunction)
        if function.__module__ == module.__name__ and not name.startswith("_")
    }
    assert listed == written
    assert not any(example.default for example in ops.EXAMPLES)


def test_the_index_of_the_zoo_imports_no_heavy_library():
    code = "import sys, jaxcross.harness.zoo; print(*{'jax', 'numpy', 'flax'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == ""
