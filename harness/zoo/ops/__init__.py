"""The `ops/*` rows: one small case for each kind of operation, run on request."""

from jaxcross.harness.models.example import Example

# Each name is a function of its family's module.
_FAMILIES = {
    "elementwise": """
        transcendental special_functions activations rounding integer_division bitwise
        casts nan_and_infinity bfloat16 float16 uint8_image complex_numbers
    """,
    "linear": """
        batched_matmul einsum integer_matmul attention cholesky solve triangular_solve
        fft rfft2
    """,
    "windows": """
        conv1d_causal conv3d conv_channels_first conv_dilated_between_plain conv_depthwise
        conv_grouped conv_transpose conv_grad avg_pool_same max_pool max_pool_grad resize
    """,
    "indexing": """
        gather_clip gather_fill gather_wrap gather_batched scatter_set scatter_add
        scatter_min_max dynamic_slice dynamic_update_slice strided_slice pad_negative_interior
        pad_modes reshape_transpose
    """,
    "reductions": """
        reduce argmax_ties masked_softmax cumulative cumsum_reverse cumsum_reverse_grad
        sort_stable sort_two_keys top_k
    """,
    "control": """
        scan scan_reverse while_loop cond switch vmap_while custom_derivatives remat_grad
    """,
    "randomness": "random_split_twice random_key_input random_normal random_integers",
    "signatures": """
        outputs_of_one_shape inputs_of_one_shape nested_dict_inputs scalars unused_input
        size_as_value
    """,
}

_VARIANTS: dict[str, list[list[str | None]]] = {
    "attention": [["(b, t, _, _)"] * 3],
    "avg_pool_same": [["(b, h, w, _)"]],
    "conv_dilated_between_plain": [["(b, h, w, _)"]],
    "conv_transpose": [["(b, ...)"]],
    "cumsum_reverse": [["(b, t)"]],
    "gather_fill": [["(n, _)", "(k,)"]],
    "random_key_input": [[None, "(b, _)"]],
    "reshape_transpose": [["(b, 2*h, _)"]],
    "scan_reverse": [["(t, b, _)"]],
    "size_as_value": [["(b, t)"]],
}

EXAMPLES = tuple(
    Example(f"ops/{name}", f"{__name__}.{family}:{name}", _VARIANTS.get(name, ()), default=False)
    for family, names in _FAMILIES.items()
    for name in names.split()
)
