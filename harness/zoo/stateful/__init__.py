"""The `stateful/*` rows: small models with state, which need no download."""

from jaxcross.harness.models.example import Example

EXAMPLES = tuple(
    Example(f"stateful/{name}", f"{__name__}.{name}:build", default=False)
    for name in ("decoder", "stream")
)
