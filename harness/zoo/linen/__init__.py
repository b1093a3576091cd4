"""The `flax/*` rows: well-known architectures in Flax Linen, at small sizes."""

from collections.abc import Sequence

from jaxcross.harness.models.example import Example


def _example(name: str, *variants: list[str], extra: Sequence[list[str]] = ()) -> Example:
    return Example(f"flax/{name}", f"{__name__}.{name}:build", variants, extra_shapes=extra)


EXAMPLES = (
    _example("actor_critic", ["(b, ...)"], ["(_, 4*b, 4*b, _)"]),
    # The extra variants give ids and lengths different batch sizes, so JAX cannot trace them.
    # They show what a `model_error` looks like.
    _example("bilstm", ["(b, t)", "(b,)"], extra=[["(b, _)", "(_,)"], ["(_, _)", "(b,)"]]),
    _example("cnn", ["(b, ...)"], ["(_, b, b, _)"]),
    _example("gnn"),
    _example("gnn_conv"),
    _example("resnet50", ["(b, ...)"], ["(_, 4*b, 4*b, _)"]),
    _example(
        "seq2seq_lstm",
        ["(b, _, _)", "(b, _, _)"],
        ["(_, b, _)", "(_, _, _)"],
        ["(_, _, _)", "(_, b, _)"],
    ),
    _example("lm1b", ["(b, _)"]),
    _example("nlp_seq", ["(b, _)"]),
    _example("wmt", ["(b, _)", "(b, _)"], ["(_, b)", "(_, b)"]),
    _example("vae", ["(b, ...)"], ["(_, b, b, _)"]),
)
