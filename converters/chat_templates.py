"""Chat templates: Jinja as Hugging Face's transformers reads it, and as every client does."""

from __future__ import annotations

import datetime
import json
import re
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, NoReturn

if TYPE_CHECKING:  # Every command imports this module, and few need Jinja.
    import jinja2

# transformers adds this pair of tags to mark the assistant's words. They print nothing.
_TRAINING_TAG = re.compile(r"(\{%[-+]?\s*)(end)?generation(?=\s*[-+]?%\})")
_SILENT = ("comment_begin", "comment", "comment_end", "raw_begin", "raw_end")


def standard(template: str) -> str:
    """Returns a template without the tags that only transformers knows.

    Raises:
        ValueError: The template is not valid Jinja.
    """
    from jinja2 import TemplateSyntaxError

    template = _TRAINING_TAG.sub(lambda tag: tag[1] + ("endif" if tag[2] else "if true"), template)
    try:
        _jinja().parse(template)
    except TemplateSyntaxError as error:
        raise ValueError(
            f"The chat template is not Jinja, in line {error.lineno}: {error}"
        ) from None
    return template


def render(template: str, message: str, tokens: Mapping[str, str]) -> str:
    """Returns the prompt for a user's first message. `tokens` has the texts such as `eos_token`."""
    compiled = _jinja().from_string(template)
    return compiled.render(
        messages=[{"role": "user", "content": message}],
        add_generation_prompt=True,
        strftime_now=datetime.datetime.now().strftime,
        raise_exception=_refuse,
        **tokens,
    )


def portable(template: str) -> str:
    """Returns a template that prints the same whether or not Jinja trims the lines of its tags.

    transformers trims them, and onnxruntime-genai does not.
    """
    if _jinja().parse(template) == _jinja(trims=False).parse(template):
        return template
    return "".join(_with_quoted_text(template))


def _with_quoted_text(template: str) -> Iterator[str]:
    """Yields a template's tags, and as string literals what trimming leaves between them."""
    for _, kind, text in _jinja().lex(template):
        if kind == "data":
            yield "{{ " + json.dumps(text, ensure_ascii=False) + " }}" if text else ""
        elif kind not in _SILENT:
            yield text.strip() if kind.endswith(("_begin", "_end")) else text


def _jinja(trims: bool = True) -> jinja2.Environment:
    from jinja2.sandbox import ImmutableSandboxedEnvironment

    jinja = ImmutableSandboxedEnvironment(
        trim_blocks=trims, lstrip_blocks=trims, extensions=["jinja2.ext.loopcontrols"]
    )
    jinja.filters["tojson"] = _to_json
    return jinja


def _to_json(value: Any, **options: Any) -> str:
    return json.dumps(value, **{"ensure_ascii": False, **options})


def _refuse(message: str) -> NoReturn:
    raise ValueError(f"The chat template refuses a user's first message: {message}")
