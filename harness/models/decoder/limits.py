"""How far a lossy file of a language model may be from JAX, unless the user gives a metric."""

from __future__ import annotations

from jaxcross.harness.models import metrics
from jaxcross.harness.models.metric import Metric

_SAMPLES = 256
# By precision: the share of first choices that may change, and the KL divergence in nats.
_LIMITS = {"fp16": (0.05, 0.005), "int8": (0.25, 0.1), "int4": (0.5, 0.5)}


def default_metric(precision: str = "") -> Metric:
    """The top-1 agreement and the KL divergence. Other converters' files have int8's limits."""
    changed, nats = _LIMITS.get(precision, _LIMITS["int8"])
    return metrics.top1_agreement(changed, samples=_SAMPLES, also=metrics.kl_divergence(nats))
