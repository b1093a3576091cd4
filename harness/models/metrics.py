"""Ready metrics. In each, `output` chooses among several: a key, an index or a function."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from scipy.special import log_softmax  # type: ignore[import-untyped, unused-ignore]

from jaxcross.harness.models.metric import Metric
from jaxcross.harness.verdicts.tolerance import Array, is_float

Output = str | int | Callable[[Any], Any] | None
_MAX_PSNR = 100.0


def top_k_accuracy(k: int, max_drop: float, output: Output = None, **more: Any) -> Metric:
    """How often the label is among the k largest logits. A label below 0 is left out."""

    def score(outputs: Any, labels: Array) -> Array:
        return _among_top(_chosen(outputs, output), labels, k)

    return _of_logits(score, output, max_drop=max_drop, name=f"top-{k} accuracy", **more)


def top1_accuracy(max_drop: float, output: Output = None, **more: Any) -> Metric:
    """How often the largest logit, or the class that the model gives, is the label."""
    return top_k_accuracy(1, max_drop, output, **more)


def top_k_agreement(k: int, max_drop: float, output: Output = None, **more: Any) -> Metric:
    """How often JAX's first class is among the file's first k. It needs no labels."""

    def score(outputs: Any, reference: Any) -> Array:
        own = _chosen(reference, output)
        return _among_top(
            _chosen(outputs, output), own.argmax(-1) if is_float(own.dtype) else own, k
        )

    return _of_logits(score, output, max_drop=max_drop, name=f"top-{k} agreement", **more)


def top1_agreement(max_drop: float, output: Output = None, **more: Any) -> Metric:
    """How often the file's first class is JAX's."""
    return top_k_agreement(1, max_drop, output, **more)


def cosine(max_drop: float, output: Output = None, **more: Any) -> Metric:
    """The cosine between each of the file's embeddings and JAX's, along the last axis."""

    def score(outputs: Any, reference: Any) -> Any:
        a, b = (_chosen(each, output).astype(np.float64) for each in (outputs, reference))
        lengths = np.linalg.norm(a, axis=-1) * np.linalg.norm(b, axis=-1)
        return np.where(lengths == 0, (a == b).all(-1), (a * b).sum(-1) / (lengths + 1e-300))

    return Metric(score, max_drop, name="cosine to JAX", **more)


def kl_divergence(max_drop: float, output: Output = None, **more: Any) -> Metric:
    """From JAX's distribution to the file's, in nats. The output holds logits."""
    given = {"name": "KL divergence", "higher_is_better": False, **more}
    return _of_logits(_divergence(output), output, max_drop=max_drop, **given)


def perplexity(max_drop: float, output: Output = None, **more: Any) -> Metric:
    """Of the labels or, with none, of each next token of the first input.

    `max_drop` is the share by which it may rise: 0.02 is 2%. A label below 0 is left out.
    """

    def score(outputs: Any, inputs: Any, labels: Array | None = None) -> Array:
        logits = _chosen(outputs, output)
        if labels is None:
            logits, labels = logits[..., :-1, :], np.asarray(jax.tree.leaves(inputs)[0])[..., 1:]
        logits, classes = _labelled(logits, labels)
        return np.asarray(-np.take_along_axis(log_softmax(logits, -1), classes[:, None], -1))

    given = {"name": "perplexity", "higher_is_better": False, "relative": True, **more}
    return _of_logits(score, output, max_drop=max_drop, finish=math.exp, **given)


def psnr(
    max_drop: float | None = None,
    output: Output = None,
    peak: float = 1.0,
    limit: float | None = None,
    **more: Any,
) -> Metric:
    """Of each image, in dB: against the labels with `max_drop`, or against JAX's with `limit`."""

    def of_labels(outputs: Any, labels: Array) -> Array:
        images = _chosen(outputs, output).astype(np.float64)
        if images.shape != labels.shape:
            raise ValueError(f"The labels have the shape {labels.shape}, not {images.shape}.")
        errors = np.square(images - labels).reshape(len(images) if images.ndim > 1 else 1, -1)
        return np.asarray(
            -10 * np.log10(np.maximum(errors.mean(1) / peak**2, 10 ** (-_MAX_PSNR / 10)))
        )

    def of_jax(outputs: Any, reference: Any) -> Array:
        return of_labels(outputs, _chosen(reference, output))

    score, name = (of_labels, "PSNR") if limit is None else (of_jax, "PSNR to JAX")
    return Metric(score, max_drop, limit, **{"name": name, **more})


def _of_logits(score: Callable[..., Any], output: Output, **fields: Any) -> Metric:
    return Metric(score, distance=_divergence(output), **fields)


def _divergence(output: Output) -> Callable[..., Array]:
    def divergence(outputs: Any, reference: Any) -> Array:
        found, own = _chosen(outputs, output), _chosen(reference, output)
        if not is_float(own.dtype):
            return np.asarray(found != own)
        p, q = (log_softmax(logits.astype(np.float32), -1) for logits in (own, found))
        with np.errstate(invalid="ignore"):
            return np.asarray(np.where(p > -80, np.exp(p) * (p - q), 0).sum(-1))

    return divergence


def _chosen(outputs: Any, output: Output) -> Array:
    if callable(output):
        return np.asarray(output(outputs))
    if output is not None:
        is_field = isinstance(output, str) and not hasattr(outputs, "keys")
        return np.asarray(getattr(outputs, str(output)) if is_field else outputs[output])
    leaves = jax.tree.leaves(outputs)
    floats = [leaf for leaf in leaves if is_float(leaf.dtype)] or leaves
    if len(floats) > 1:
        raise ValueError(f"The model has {len(floats)} outputs. Choose one with `output=`.")
    return np.asarray(floats[0])


def _labelled(logits: Array, labels: Array) -> tuple[Array, Array]:
    """The rows of logits that have a label, and those labels."""
    count = logits.shape[-1]
    classes = labels.argmax(-1) if labels.shape == logits.shape and count > 1 else labels
    if classes.size * count != logits.size or (classes != np.rint(classes)).any():
        raise ValueError(
            f"The labels are {labels.dtype}{list(labels.shape)}. For logits of the shape "
            f"{list(logits.shape)}, give a class for each row."
        )
    if classes.max(initial=0) >= count:
        raise ValueError(f"There is a label {classes.max()}, and the model has {count} classes.")
    known = classes.ravel() >= 0
    return logits.reshape(-1, count)[known].astype(np.float32), classes.ravel()[known].astype(int)


def _among_top(found: Array, labels: Array, k: int) -> Array:
    if not is_float(found.dtype):
        if k != 1 or found.size != labels.size:
            raise ValueError(f"The output is {found.dtype}{list(found.shape)}, and no logits.")
        return np.asarray(found.ravel() == labels.ravel())[labels.ravel() >= 0]
    logits, classes = _labelled(found, labels)
    own = np.take_along_axis(logits, classes[:, None], -1)
    # Among equals the first wins, as in argmax. Otherwise a file that gave zeros would score 100%.
    ahead = (logits > own) | ((logits == own) & (np.arange(logits.shape[1]) < classes[:, None]))
    return np.asarray((ahead.sum(-1) < k) & ~np.isnan(logits).any(-1))
