"""A language model's tokenizer, special tokens and chat template, from Hugging Face's files."""

from __future__ import annotations

import functools
import json
import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from jaxcross.converters.backends import HUB, TOKENIZERS, UnavailableError
from jaxcross.converters.chat_templates import standard

TOKENIZER_FILE = "tokenizer.json"
CONFIG_FILE = "tokenizer_config.json"
GENERATION_FILE = "generation_config.json"
TOKEN_ROLES = ("bos_token", "eos_token", "pad_token", "unk_token")
_TEMPLATE_FILE = "chat_template.jinja"
_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*")
# The special tokens that end a text or a turn, for a tokenizer whose files name none.
_USUAL_STOPS = re.compile(
    r"</s>|<eos>|\[eos\]|<end_of_turn>|<\|(endoftext|end_of_text|im_end|eot_id|end)\|>", re.I
)


@dataclass(frozen=True)
class Tokenizer:
    """A tokenizer, and what a client must know to chat with its model.

    Attributes:
        definition: The text of `tokenizer.json`, without padding, truncation or any token that
            it would put after a text.
        config: The fields of `tokenizer_config.json`, if there is one.
        stop_tokens: The ids that end a reply.
        chat_template: The Jinja template that makes a prompt of messages, or empty.
    """

    definition: str = field(repr=False)
    config: Mapping[str, Any] = field(repr=False)
    stop_tokens: tuple[int, ...]
    chat_template: str = field(repr=False)

    @staticmethod
    def find(location: str | os.PathLike[str]) -> Tokenizer:
        """Reads a `tokenizer.json` and the files beside it, a folder, or a model on the hub.

        Raises:
            ValueError: There is no tokenizer there, or a file is damaged.
            UnavailableError: A library is missing, or the hub did not give the files.
        """
        file, beside = _locate(os.fspath(location).strip())
        fields = _read_json(file) | {"padding": None, "truncation": None}
        definition = json.dumps(fields, ensure_ascii=False)
        try:
            definition = _left_open(definition)
        except UnavailableError:
            raise
        except Exception as error:  # The library raises no narrower type.
            raise ValueError(
                f"{file} is not a {TOKENIZER_FILE} of `tokenizers`: {error}"
            ) from error
        config, generation = _read_json(beside(CONFIG_FILE)), _read_json(beside(GENERATION_FILE))
        template = _chat_template(beside(_TEMPLATE_FILE), config)
        return Tokenizer(definition, config, _stops(definition, config, generation), template)

    @functools.cached_property
    def size(self) -> int:
        """One more than the highest id."""
        return int(max(_compiled(self.definition).get_vocab().values())) + 1

    @functools.cached_property
    def start(self) -> int | None:
        """The token that the tokenizer puts before every text, if it has one."""
        return next(iter(_added_around(self.definition)[0]), None)

    def encode(self, text: str) -> list[int]:
        """Returns the ids of a text, without the start token."""
        return list(map(int, _compiled(self.definition).encode(text, add_special_tokens=False).ids))

    def decode(self, ids: Sequence[int], special: bool = False) -> str:
        """Returns the text of these ids, with or without the special tokens."""
        decoder = _compiled(self.definition)
        return str(decoder.decode(list(map(int, ids)), skip_special_tokens=not special))

    @property
    def special_tokens(self) -> dict[int, str]:
        """The text of each token that marks something, by id."""
        added = json.loads(self.definition).get("added_tokens", ())
        return {token["id"]: token["content"] for token in added if token["special"]}

    @property
    def unknown(self) -> str | None:
        """The token that stands for text which has no other, if there is one."""
        model = json.loads(self.definition)["model"]
        number = model.get("unk_id")  # As a Unigram model gives it.
        return model.get("unk_token") if number is None else self.token(number)

    def token(self, number: int) -> str:
        """Returns a token's entry in the vocabulary."""
        return str(_compiled(self.definition).id_to_token(number))


@functools.lru_cache(maxsize=2)
def _compiled(definition: str) -> Any:
    tokenizer = TOKENIZERS.load().Tokenizer.from_str(definition)
    # From tokenizers 1.0, only a compiled one encodes.
    return tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer


def _added_around(definition: str) -> tuple[list[int], list[int]]:
    """Returns the ids that a tokenizer puts before every text, and after it."""
    tokenizer = _compiled(definition)
    ids = sorted(tokenizer.get_vocab().values())
    text = tokenizer.decode(ids[len(ids) // 2 :][:8])  # It may have no token for any given word.
    marked, bare = (list(tokenizer.encode(text, add_special_tokens=x).ids) for x in (True, False))
    start = next(n for n in range(len(marked) + 1) if marked[n : n + len(bare)] == bare)
    return marked[:start], marked[start + len(bare) :]


def _left_open(definition: str) -> str:
    """Returns a tokenizer that puts no token, such as `</s>`, after a prompt that is to go on."""
    before, after = _added_around(definition)
    if not after:
        return definition
    names = [_compiled(definition).id_to_token(number) for number in before]
    first, second = ({"Sequence": {"id": text, "type_id": 0}} for text in "AB")
    single = [*({"SpecialToken": {"id": name, "type_id": 0}} for name in names), first]
    tokens = {t: {"id": t, "ids": [n], "tokens": [t]} for t, n in zip(names, before, strict=True)}
    template = {"single": single, "pair": [*single, second], "special_tokens": tokens}
    fields = json.loads(definition) | {"post_processor": {"type": "TemplateProcessing", **template}}
    return json.dumps(fields, ensure_ascii=False)


def download(repository: str, name: str) -> Path:
    """Returns a file of a model on the Hugging Face hub, from the hub's cache if it is there."""
    hub = HUB.load()
    try:
        return Path(hub.hf_hub_download(repository, name))
    except Exception as error:  # Its HTTP library, and so its errors, differ between releases.
        detail = str(error).strip().partition("\n")[0]
        raise UnavailableError(
            f"Cannot download {name} of {repository} from the Hugging Face hub ({detail}). "
            "Check the name and the network, or set HF_HOME to a cache that has the model."
        ) from error


def _download_if_there(repository: str, name: str) -> Path | None:
    try:
        return download(repository, name)
    except UnavailableError as error:
        if isinstance(error.__cause__, HUB.load().errors.EntryNotFoundError):
            return None
        raise


def _locate(location: str) -> tuple[Path, Callable[[str], Path | None]]:
    """Returns `tokenizer.json`, and the function that finds a file beside it."""
    path = Path(os.path.expanduser(location))
    is_name = _HUB_NAME.fullmatch(location) and path.suffix.lower() not in (".json", ".model")
    if is_name and not os.path.exists(path):
        return download(location, TOKENIZER_FILE), functools.partial(_download_if_there, location)
    file = path / TOKENIZER_FILE if os.path.isdir(path) else path
    if not os.path.isfile(file):
        raise ValueError(
            f"There is no tokenizer file {file}. Give a {TOKENIZER_FILE}, the folder that holds "
            "one, or the name OWNER/MODEL of a model on the Hugging Face hub."
        )
    return file, lambda name: file.with_name(name) if file.with_name(name).is_file() else None


def _read_json(file: Path | None) -> dict[str, Any]:
    try:
        return dict(json.loads(file.read_bytes())) if file else {}
    except (OSError, TypeError, ValueError) as error:
        raise ValueError(
            f"Cannot read {file} as a JSON object ({error}). A tokenizer's files are those that "
            "`save_pretrained` writes, for a fast tokenizer of transformers."
        ) from error


def _chat_template(file: Path | None, config: Mapping[str, Any]) -> str:
    given = file.read_text("utf-8-sig") if file else config.get("chat_template") or ""
    if isinstance(given, list):  # Several templates, each with a name.
        given = {each["name"]: each["template"] for each in given}.get("default", "")
    return standard(str(given))


def token_named(config: Mapping[str, Any], role: str) -> str:
    """Returns the text of a token such as `eos_token` in `tokenizer_config.json`, or nothing."""
    given = config.get(role) or ""
    return str(given["content"] if isinstance(given, dict) else given)


def _stops(
    definition: str, config: Mapping[str, Any], generation: Mapping[str, Any]
) -> tuple[int, ...]:
    ids = _compiled(definition).get_vocab()
    given = generation.get("eos_token_id")
    named = [ids.get(token_named(config, "eos_token"))]
    named += given if isinstance(given, list) else [given]
    usual = sorted(number for text, number in ids.items() if _USUAL_STOPS.fullmatch(text))
    return tuple(dict.fromkeys(each for each in named if each is not None)) or tuple(usual)
