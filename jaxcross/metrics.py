"""Ready metrics, for a harness's `metric`."""

from jaxcross.harness.models.metrics import (
    cosine,
    kl_divergence,
    perplexity,
    psnr,
    top1_accuracy,
    top1_agreement,
    top_k_accuracy,
    top_k_agreement,
)

__all__ = [
    "cosine",
    "kl_divergence",
    "perplexity",
    "psnr",
    "top1_accuracy",
    "top1_agreement",
    "top_k_accuracy",
    "top_k_agreement",
]
