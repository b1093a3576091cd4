"""`LanguageModel`: a causal forward pass, from which jaxcross derives a cached decoder."""

from __future__ import annotations

import numbers
import os
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any

from jaxcross.converters.tokenizer import Tokenizer
from jaxcross.harness.errors import UsageError
from jaxcross.harness.models.metric import Metric
from jaxcross.harness.models.model import ModelHarness


@dataclass(frozen=True)
class LanguageModel:
    """A language model as it was trained, with no cache. Its files have `prefill` and `decode`.

    Example:
        LanguageModel(module.apply, variables, tokenizer="tokenizer.json", max_length=2048)

    Attributes:
        apply: `apply(variables, tokens)` takes integers `[batch, length]`, and returns logits
            `[batch, length, vocabulary]`. No position's logits may depend on a later token.
        tokenizer: A `tokenizer.json`, a folder that holds one, or a model's name on the Hugging
            Face hub. It is read at once. Without it, files take token ids only.
        max_length: The most tokens that a text may have, prompts and replies together.
        metric: Decides lossy cells, in the place of the KL divergence and the top-1 agreement.

    The other attributes are as for `ModelHarness`.
    """

    apply: Callable[..., Any]
    variables: Any = None
    tokenizer: str | os.PathLike[str] | Tokenizer | None = None
    max_length: int = 2048
    _: KW_ONLY
    rtol: float | None = None
    atol: float | None = None
    metric: Metric | None = None

    def __post_init__(self) -> None:
        if not callable(self.apply):
            raise TypeError("`apply` must be a function, called as apply(variables, tokens).")
        ModelHarness(self.apply, rtol=self.rtol, atol=self.atol, metric=self.metric)
        if not isinstance(self.max_length, numbers.Integral) or self.max_length < 2:
            raise UsageError(
                f"`max_length` must be a whole number, 2 or more, not {self.max_length!r}."
            )
        object.__setattr__(self, "max_length", int(self.max_length))
        if isinstance(self.tokenizer, str | os.PathLike):
            try:
                object.__setattr__(self, "tokenizer", Tokenizer.find(self.tokenizer))
            except ValueError as error:
                raise UsageError(str(error)) from None
        elif not isinstance(self.tokenizer, Tokenizer | None):
            raise TypeError(
                f"`tokenizer` must be a path or a name on the hub, not {type(self.tokenizer)}. "
                "Save the tokenizer as a tokenizer.json, and give that file or its folder."
            )
