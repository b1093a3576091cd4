"""Ready metrics. In each, `output` chooses among several: a key, an index or a function.

Those for classifiers take logits, probabilities or their logarithms, and a lone logit or
probability that decides between two classes. JAX's values show which of these an output holds.
"""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from scipy.special import log_softmax  # type: ignore[import-untyped, unused-ignore]

from jaxcross.harness.models.class_scores import ScoreForm, classes_of
from jaxcross.harness.models.metric import Metric, UnfitOutputError
from jaxcross.harness.verdicts.tolerance import Array, is_float
from jaxcross.harness.verdicts.variation import is_one_for_each_row

Output = str | int | Callable[[Any], Any] | None
_MAX_PSNR = 100.0


def top_k_accuracy(k: int, max_drop: float, output: Output = None, **more: Any) -> Metric:
    """How often the label is among the k largest logits. A label below 0 is left out."""

    def score(form: ScoreForm, found: Array, own: Array, inputs: Any, labels: Array) -> Array:
        return _among_top(form, found, _checked(form, labels), k)

    given = {"name": f"top-{_checked_k(k)} accuracy", **more}
    return _of_scores(score, output, max_drop=max_drop, **given)


def top1_accuracy(max_drop: float, output: Output = None, **more: Any) -> Metric:
    """How often the largest logit, or the class that the model gives, is the label."""
    return top_k_accuracy(1, max_drop, output, **more)


def top_k_agreement(k: int, max_drop: float, output: Output = None, **more: Any) -> Metric:
    """How often JAX's first class is among the file's first k. It needs no labels."""

    def score(form: ScoreForm, found: Array, own: Array, inputs: Any) -> Array:
        if form.is_class and k == 1:
            return np.asarray(found == own)
        return _among_top(form, found, form.logits(own).argmax(-1), k)

    given = {"name": f"top-{_checked_k(k)} agreement", **more}
    return _of_scores(score, output, max_drop=max_drop, **given)


def top1_agreement(max_drop: float, output: Output = None, **more: Any) -> Metric:
    """How often the file's first class is JAX's."""
    return top_k_agreement(1, max_drop, output, **more)


def cosine(max_drop: float, output: Output = None, **more: Any) -> Metric:
    """The cosine between each of the file's embeddings and JAX's, along the last axis."""

    def score(outputs: Any, reference: Any, inputs: Any) -> Any:
        a, b = (_chosen(each, output).astype(np.float64) for each in (outputs, reference))
        if b.shape[-1:] in ((), (1,)) or is_one_for_each_row(b, jax.tree.leaves(inputs)):
            raise UnfitOutputError(
                f"The output has the shape {list(b.shape)}: one number for each sample, and no "
                "embedding. Choose another with `output=`, or write a Metric of its error."
            )
        lengths = np.linalg.norm(a, axis=-1) * np.linalg.norm(b, axis=-1)
        return np.where(lengths == 0, (a == b).all(-1), (a * b).sum(-1) / (lengths + 1e-300))

    return Metric(score, max_drop, **{"name": "cosine to JAX", **more})


def kl_divergence(max_drop: float, output: Output = None, **more: Any) -> Metric:
    """The KL divergence from JAX's distribution to the file's, in nats, summed over sigmoids."""

    def score(form: ScoreForm, found: Array, own: Array, inputs: Any) -> Array:
        return np.atleast_1d(_divergence(form, found, own))

    given = {"name": "KL divergence", "higher_is_better": False, **more}
    return _of_scores(score, output, max_drop=max_drop, **given)


def perplexity(max_drop: float, output: Output = None, **more: Any) -> Metric:
    """The perplexity of the labels or, with none, of each next token of the first input.

    `max_drop` is the share by which it may rise: 0.02 is 2%. A label below 0 is left out.
    """

    def score(
        form: ScoreForm, found: Array, own: Array, inputs: Any, labels: Array | None = None
    ) -> Array:
        if form.is_independent:
            raise UnfitOutputError(
                "The output's values are from 0 to 1 and do not sum to one, so they are neither "
                "logits nor one distribution. Use kl_divergence, or choose logits with `output=`."
            )
        logits = form.logits(found)
        if labels is None:
            tokens = np.asarray(jax.tree.leaves(inputs)[0])
            if tokens.shape != logits.shape[:-1] or (tokens != np.rint(tokens)).any():
                raise ValueError(
                    f"There are no labels. The first input, {tokens.dtype}{list(tokens.shape)}, "
                    "is not a token for each row of logits. Give labels, or use kl_divergence."
                )
            logits, labels = logits[..., :-1, :], tokens[..., 1:]
        logits, classes = _labelled(logits, _checked(form, labels))
        return np.asarray(-np.take_along_axis(log_softmax(logits, -1), classes[:, None], -1))

    given = {"name": "perplexity", "higher_is_better": False, "relative": True, **more}
    return _of_scores(score, output, max_drop=max_drop, finish=math.exp, **given)


def psnr(
    max_drop: float | None = None,
    output: Output = None,
    peak: float = 1.0,
    limit: float | None = None,
    **more: Any,
) -> Metric:
    """Each image's PSNR in dB: against the labels with `max_drop`, or JAX's with `limit`."""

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


def _of_scores(score: Callable[..., Array], output: Output, **fields: Any) -> Metric:
    """A metric from `score(form, found, own, inputs)`, which may also take `labels`."""

    def form_of(references: Sequence[Any], inputs: Any) -> ScoreForm:
        return ScoreForm.of([_chosen(each, output) for each in references], jax.tree.leaves(inputs))

    def with_form(form: ScoreForm | None) -> Callable[..., Array]:
        def fn(outputs: Any, reference: Any, inputs: Any, **labels: Array) -> Array:
            arrays = _chosen(outputs, output), _chosen(reference, output)
            return score(form or form_of([reference], inputs), *arrays, inputs, **labels)

        # The scorer reads from the signature whether labels are taken, and whether they are needed.
        parameters = [*inspect.signature(fn).parameters.values()][:-1]
        parameters += [*inspect.signature(score).parameters.values()][4:]
        fn.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        return fn

    def distance(outputs: Any, reference: Any, inputs: Any) -> Array:
        form = form_of([reference], inputs)
        found, own = _chosen(outputs, output), _chosen(reference, output)
        return np.asarray(found != own) if form.is_class else _divergence(form, found, own)

    def fit(references: Sequence[Any], inputs: Any) -> Callable[..., Array]:
        return with_form(form_of(references, inputs))

    return Metric(with_form(None), distance=distance, fit=fit, **fields)


def _divergence(form: ScoreForm, found: Array, own: Array) -> Array:
    logits = form.two_classes if form.is_independent else form.logits
    p, q = (log_softmax(logits(values), -1) for values in (own, found))
    with np.errstate(invalid="ignore"):
        terms = np.where(p > -80, np.exp(p) * (p - q), 0).sum(-1)
    return np.asarray(terms.sum(-1) if form.is_independent else terms)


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


def _checked_k(k: int) -> int:
    if k < 1:
        raise ValueError(f"`k` must be 1 or more, not {k!r}.")
    return k


def _checked(form: ScoreForm, labels: Array) -> Array:
    """Labels of -1 and 1 would lose one of their classes, since a label below 0 is left out."""
    if form.is_single and not form.is_class and labels.dtype.kind in "if" and (labels == -1).any():
        raise ValueError(
            "There is a label -1, and the model has one score for two classes. Label those 0 and "
            "1, and any sample to leave out -100."
        )
    return labels


def _labelled(logits: Array, labels: Array) -> tuple[Array, Array]:
    """The rows of logits that have a label, and those labels."""
    classes = classes_of(labels, logits.shape[:-1], logits.shape[-1])
    return logits.reshape(-1, logits.shape[-1])[classes >= 0], classes[classes >= 0]


def _among_top(form: ScoreForm, found: Array, labels: Array, k: int) -> Array:
    if form.is_class and k == 1:
        classes = classes_of(labels, found.shape, None)
        return np.asarray(found.ravel() == classes)[classes >= 0]
    logits = form.logits(found)
    if k >= logits.shape[-1]:
        raise UnfitOutputError(
            f"The model has {logits.shape[-1]} classes, so every class is among the first {k} and "
            "any file would score 100%. Choose a smaller `k`."
        )
    logits, classes = _labelled(logits, labels)
    own = np.take_along_axis(logits, classes[:, None], -1)
    # Among equals the first wins, as in argmax. Otherwise a file that gave zeros would score 100%.
    ahead = (logits > own) | ((logits == own) & (np.arange(logits.shape[1]) < classes[:, None]))
    return np.asarray((ahead.sum(-1) < k) & ~np.isnan(logits).any(-1))
