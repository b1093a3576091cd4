"""Finds a model's leaves among a checkpoint's, which may be those of a whole train state."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass

from jaxcross.harness.checkpoints.dtypes import kind
from jaxcross.harness.checkpoints.formats.stored import LeafType
from jaxcross.harness.checkpoints.names import Name, show, split_name
from jaxcross.harness.errors import UsageError

Leaves = Mapping[Name, LeafType]

# An optimiser's moments have the names and shapes of the weights, and are never meant.
_MOMENTS = {"opt_state", "optimizer_variables", "mu", "nu", "trace"}
# What shows that a group is a train state, and what else may stand beside the weights.
_PROGRESS = re.compile(r"(global_)?step|epoch|opt(imizer)?(_state|_variables)?")
_TRAINING = re.compile(rf"{_PROGRESS.pattern}|metrics(_variables)?|rngs?|\w+_params")


@dataclass(frozen=True)
class Match:
    """One way to read a model's leaves from a checkpoint.

    Attributes:
        key: Where in the checkpoint the weights stand.
        sources: The stored name of each of the model's leaves that is there.
        problems: A line for each leaf that is missing, extra or different.
    """

    key: Name
    sources: Mapping[Name, Name]
    problems: list[str]


@dataclass(frozen=True)
class Matcher:
    """Matches a model's leaves to a checkpoint's.

    Attributes:
        model: The model's leaves.
        optional: The model's leaves that a checkpoint may lack.
        stored: The checkpoint's leaves.
    """

    model: Leaves
    optional: Collection[Name]
    stored: Leaves

    def find(self, key: str | None) -> Match:
        """The only match without problems, or else the nearest. `key` limits where to look."""
        matches = self._anywhere() if key is None else self._at(split_name(key))
        fitting: dict[frozenset[Name], Match] = {}
        for match in matches:
            if not match.problems:
                fitting.setdefault(frozenset(match.sources.values()), match)
        if len(fitting) > 1:
            raise UsageError(
                f"The model fits the checkpoint in several places: {self._keys(fitting.values())}. "
                "Choose one with --checkpoint_key."
            )
        return min(matches, key=lambda m: (bool(m.problems), -len(m.sources), len(m.problems)))

    def _at(self, key: Name) -> list[Match]:
        if not self._below(key):
            fitting = self._keys(match for match in self._anywhere() if not match.problems)
            tops = ", ".join(sorted({show(name[:1]) for name in self.stored}))
            raise UsageError(
                f"The checkpoint has nothing at --checkpoint_key={show(key)}. "
                + (f"The model fits at: {fitting}." if fitting else f"At its top it has: {tops}.")
            )
        return [self._as_variables(key), *([self._as_params(key)] if self._has_params else [])]

    def _anywhere(self) -> list[Match]:
        roots: set[Name] = {()}
        params: set[Name] = set()
        for name in self.stored:
            for cut in range(len(name) + 1):
                key, rest = name[:cut], name[cut:]
                if _MOMENTS.intersection(key):
                    break
                if rest in self.model:
                    roots.add(key)
                if ("params", *rest) in self.model and key[-1:] != ("params",):
                    params.add(key)
        # Of two keys that lead to the same leaves, the first is the one reported.
        ordered = sorted(roots, key=lambda key: (len(key), key[-1:] != ("params",), key))
        return [*map(self._as_variables, ordered), *map(self._as_params, sorted(params))]

    def _as_variables(self, key: Name) -> Match:
        """Matches as if the key held all the variables, perhaps within a train state."""
        view = self._below(key)
        own = _tops(self.model)
        others = _tops(view) - own
        if self._has_params and any(map(_PROGRESS.fullmatch, others)):
            aside = others - {"batch_stats"}
        else:
            aside = set(filter(_TRAINING.fullmatch, others))
        view = {name: source for name, source in view.items() if not _tops([name]) & aside}
        # NNX users split one state into groups side by side: parameters, statistics and so on.
        if key and not view.keys() >= self.model.keys():
            for sibling in sorted(_tops(self._below(key[:-1])) - _MOMENTS):
                group = self._below((*key[:-1], sibling))
                group = {name: group[name] for name in self._without_streams(group)}
                if group.keys() <= self.model.keys() - view.keys():
                    view |= group
        return self._compare(key, view)

    def _as_params(self, key: Name) -> Match:
        """Matches as if the key held Linen's `params` alone, with other collections beside it."""
        view = {("params", *name): source for name, source in self._below(key).items()}
        for collection in _tops(self.model) - {"params"} if key else ():
            group = self._below((*key[:-1], collection))
            view |= {(collection, *name): source for name, source in group.items()}
        return self._compare(key, view)

    def _compare(self, key: Name, view: Mapping[Name, Name]) -> Match:
        problems = []
        for name, leaf in self.model.items():
            if name in view:
                found = self.stored[view[name]]
                if found.shape != leaf.shape or kind(found.dtype) != kind(leaf.dtype):
                    fault = "wrong shape" if found.shape != leaf.shape else "wrong dtype"
                    problems.append(f"{fault}: {show(name)} is {found}, and the model's is {leaf}")
            elif name not in self.optional:
                problems.append(f"missing: {show(name)}, {leaf}")
        extras = [view[name] for name in self._without_streams(view) if name not in self.model]
        problems += [f"extra: {show(source)}, {self.stored[source]}" for source in extras]
        sources = {name: view[name] for name in self.model if name in view}
        return Match(key, sources, sorted(problems))

    def _without_streams(self, view: Mapping[Name, Name]) -> list[Name]:
        """Leaves out NNX's random streams, a key beside a count, unless the model has them."""

        def is_stream(name: Name) -> bool:
            pair = [(*name[:-1], part) for part in ("key", "count")]
            return name in pair and all(
                part in view and self.stored[view[part]].dtype == "uint32" for part in pair
            )

        return [name for name in view if name in self.model or not is_stream(name)]

    def _below(self, key: Name) -> dict[Name, Name]:
        return {name[len(key) :]: name for name in self.stored if name[: len(key)] == key}

    def _keys(self, matches: Iterable[Match]) -> str:
        def label(match: Match) -> str:
            in_params = any(source[:1] == ("params",) for source in match.sources.values())
            return "params" if not match.key and self._has_params and in_params else show(match.key)

        return ", ".join(dict.fromkeys(map(label, matches)))

    @property
    def _has_params(self) -> bool:
        return "params" in _tops(self.model)


def _tops(names: Iterable[Name]) -> set[str]:
    return {name[0] for name in names if name}
