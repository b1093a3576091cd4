"""Every use of JAX's private API, and every difference between its releases.

Nothing private is touched at import. A function whose private name has gone raises
`LostFeatureError`, unless its docstring says what it does instead.
"""

from jaxcross.converters.jax_compat.compilation import compiling_into
from jaxcross.converters.jax_compat.definitions import definition, primitive_cases
from jaxcross.converters.jax_compat.dimensions import (
    dimension_named,
    dimension_terms,
    solve_dimensions,
    surely,
)
from jaxcross.converters.jax_compat.frames import (
    call_stack,
    frames_outside_jax,
    is_jax_file,
    line_at,
    named_scope,
    source_files,
)
from jaxcross.converters.jax_compat.jaxprs import (
    as_function,
    is_literal,
    new_primitive,
    opened,
    scan_counts,
    spec,
)
from jaxcross.converters.jax_compat.keys import (
    bit_source,
    key_generator,
    sampler,
    threefry_partitionable,
)
from jaxcross.converters.jax_compat.pallas import (
    interpret_kernels_on_cpu,
    interpreted_kernel,
    interpreted_scope,
)
from jaxcross.converters.jax_compat.pickling import UNUSED_PARAMS, dimensions_like, reduce_part
from jaxcross.converters.jax_compat.plain_values import (
    low_level,
    prepared,
    without_references,
    writes_outside,
)
from jaxcross.converters.jax_compat.pytrees import (
    DataclassNode,
    FunctionNode,
    pytree_node,
    restore_registry,
)

__all__ = [
    "UNUSED_PARAMS",
    "DataclassNode",
    "FunctionNode",
    "as_function",
    "bit_source",
    "call_stack",
    "compiling_into",
    "definition",
    "dimension_named",
    "dimension_terms",
    "dimensions_like",
    "frames_outside_jax",
    "interpret_kernels_on_cpu",
    "interpreted_kernel",
    "interpreted_scope",
    "is_jax_file",
    "is_literal",
    "key_generator",
    "line_at",
    "low_level",
    "named_scope",
    "new_primitive",
    "opened",
    "prepared",
    "primitive_cases",
    "pytree_node",
    "reduce_part",
    "restore_registry",
    "sampler",
    "scan_counts",
    "solve_dimensions",
    "source_files",
    "spec",
    "surely",
    "threefry_partitionable",
    "without_references",
    "writes_outside",
]
