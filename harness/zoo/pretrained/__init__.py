"""The `pretrained/*` rows: published models in Flax, with weights from the Hugging Face hub."""

from jaxcross.harness.models.example import Example

EXAMPLES = tuple(
    Example(f"pretrained/{name}", f"{__name__}.{name}:build", [variant], default=False)
    for name, variant in (
        ("minilm", ["(b, t)", "(b, t)"]),
        ("resnet18", ["(b, ...)"]),
        ("distilgpt2", ["(b, t)"]),
    )
)
EXAMPLES += tuple(
    Example(f"pretrained/{name}", f"{__name__}.{name}:build", default=False)
    for name in ("smollm2", "whisper_tiny")
)
