"""Recipes: TOML files that tell a quantiser the precision of some layers, and how to round."""

from __future__ import annotations

import dataclasses
import difflib
import enum
import fnmatch
import itertools
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

FORMAT_VERSION = 1
MAX_BYTES = 2**20


class LayerPrecision(enum.StrEnum):
    """How one layer is stored and computed."""

    FLOAT32 = "float32"
    FP16 = "fp16"
    INT8 = "int8"  # Whichever of the next three suits the layer.
    STATIC = "int8_static"
    DYNAMIC = "int8_dynamic"
    WEIGHTS = "int8_weights"
    INT4 = "int4"


class RecipeError(ValueError):
    """A recipe cannot be read, or is not for this model."""


@dataclass(frozen=True)
class Rounding:
    """Switches for the methods that improve on rounding to the nearest level of the full range."""

    clipping: bool = True
    bias_correction: bool = True
    smoothing: bool = True
    compensation: bool = False


@dataclass(frozen=True)
class Recipe:
    """How one model is quantised.

    Attributes:
        example: The example that the recipe is for. With `column`, it picks a recipe in a folder.
        layers: Precisions by a layer's name, an enclosing module's, or a glob. The last match wins.
    """

    example: str = ""
    column: str = ""
    rounding: Rounding = Rounding()
    layers: Mapping[str, LayerPrecision] = field(default_factory=dict, hash=False)

    def precisions(self, names: Sequence[str]) -> dict[str, LayerPrecision]:
        """The precisions that the recipe gives these layers. An unknown name is a `RecipeError`."""
        found: dict[str, LayerPrecision] = {}
        for pattern, precision in self.layers.items():
            glob = pattern.replace("[", "[[]")
            matched = [name for name in names if name == pattern] or [
                name
                for name in names
                if any(fnmatch.fnmatchcase(name, glob + end) for end in ("", "/*", "#*"))
            ]
            if not matched:
                near = difflib.get_close_matches(pattern, names, 3, 0)
                hint = f"The nearest are {', '.join(near)}." if near else "It has none."
                raise RecipeError(f"The recipe names {pattern!r}, no layer of this model. {hint}")
            found |= dict.fromkeys(matched, precision)
        return found

    def to_toml(self) -> str:
        """The recipe as the text of a TOML file."""
        import tomlkit

        head = {"format_version": FORMAT_VERSION, "example": self.example, "column": self.column}
        layers = {name: str(precision) for name, precision in self.layers.items()}
        text = tomlkit.dumps(head | {"rounding": vars(self.rounding), "layers": layers})
        return f"{text}# A name, a module's name or a glob = {', '.join(LayerPrecision)}\n"


@dataclass(frozen=True)
class Recipes:
    """The value of the option `recipe`: one file, or those of a folder. It prints as its path."""

    location: str = ""
    found: tuple[Recipe, ...] = ()
    is_folder: bool = False

    def __str__(self) -> str:
        return self.location

    @staticmethod
    def read(location: str) -> Recipes:
        """Reads a recipe file, or a folder of them. Raises `RecipeError` if that fails."""
        if not location:
            return Recipes()
        path = Path(os.path.expanduser(location))
        if not os.path.isdir(path):
            return Recipes(location, (_read(path),))
        files = sorted(file for file in path.iterdir() if file.suffix.lower() == ".toml")
        found = tuple(map(_read, files))
        if not found or len({(r.example, r.column) for r in found if r.example}) < len(found):
            raise RecipeError(
                "a folder needs .toml recipes that each name another `example` or `column`"
            )
        return Recipes(location, found, is_folder=True)

    def of(self, row: str, column: str, default: Recipe = Recipe()) -> Recipe:
        """The recipe for a cell, or `default` if there is none."""
        if not self.is_folder:
            return self.found[0] if self.found else default
        examples, columns = (row, row.partition("_[")[0]), (column, "")
        by_place = {(recipe.example, recipe.column): recipe for recipe in self.found}
        places = itertools.product(examples, columns)
        return next((by_place[place] for place in places if place in by_place), default)


def _read(path: Path) -> Recipe:
    import tomllib

    try:
        if path.stat().st_size > MAX_BYTES:
            raise ValueError("it is larger than 1 MiB")
        return _recipe(tomllib.loads(path.read_text("utf-8-sig")))
    except UnicodeDecodeError:
        raise RecipeError(f"the recipe {path} is not UTF-8 text. Save it as that") from None
    except RecursionError:
        raise RecipeError(f"the recipe {path} is nested too deeply") from None
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or error
        raise RecipeError(f"cannot read the recipe {path}: {cause}") from None


def _recipe(table: dict[str, Any]) -> Recipe:
    kinds = {"format_version": int, "example": str, "column": str, "rounding": dict, "layers": dict}
    given = _typed(table, kinds)
    if given.pop("format_version", FORMAT_VERSION) != FORMAT_VERSION:
        raise ValueError(f"its format_version is not {FORMAT_VERSION}. Upgrade jaxcross")
    if not given:
        raise ValueError("it has neither [layers] nor [rounding]")
    flags = dict.fromkeys((each.name for each in dataclasses.fields(Rounding)), bool)
    layers = {}
    for name, text in given.get("layers", {}).items():
        if isinstance(text, dict):
            raise ValueError(f"put the name that starts with {name}. in quotes, as it has a dot")
        if (word := str(text).strip().lower()) not in list(LayerPrecision):
            raise ValueError(f"{name} is {text!r}. Choose from {', '.join(LayerPrecision)}")
        layers[name.strip()] = LayerPrecision(word)
    example, column = (given.get(key, "").strip() for key in ("example", "column"))
    rounding = Rounding(**_typed(given.get("rounding", {}), flags))
    return Recipe(example, column.lower(), rounding, layers)


def _typed(table: Mapping[str, Any], kinds: Mapping[str, type]) -> dict[str, Any]:
    words = {int: "a whole number", str: "text", dict: "a table", bool: "true or false"}
    given = {key.strip().lower(): value for key, value in table.items()}
    for key, value in given.items():
        if key not in kinds:
            raise ValueError(f"{key!r} is none of {', '.join(kinds)}")
        if type(value) is not kinds[key]:
            raise ValueError(f"{key} must be {words[kinds[key]]}")
    return given
