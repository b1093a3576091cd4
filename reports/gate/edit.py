"""Editing the text of one entry of a baseline, with its comments and layout kept."""

from __future__ import annotations

import difflib
import tomllib
from collections.abc import Iterable, Mapping, Sequence
from typing import TypeAlias

import tomlkit
from tomlkit.items import Array, Comment, Item, Table, Whitespace

# None stands for a key that is left out.
Values: TypeAlias = Mapping[str, str | bool | Sequence[str] | Mapping[str, str] | None]

_WIDTH = 80


def new_entry(kind: str, values: Values) -> str:
    """The text of a `[[kind]]` entry."""
    table = tomlkit.table()
    table.update({key: _item(value) for key, value in values.items() if value is not None})
    return f"[[{kind}]]\n{table.as_string()}"


def with_values(block: str, values: Values) -> str:
    """Returns an entry's text with these keys set."""
    body, tail = split_tail(block)
    document = tomlkit.parse(body)
    ((table,),) = document.values()
    for key, value in values.items():
        if value is None:
            table.pop(key, None)
        elif isinstance(value, list | tuple) and _spans_lines(table.get(key)):
            _edit_list(table[key], value)
        elif table.get(key) != value:
            table[key] = _item(value)
    return document.as_string() + tail


def with_list(head: str, key: str, wanted: Sequence[str]) -> str:
    """Sets a list at the top of the file. Items that stay keep their lines and comments."""
    document = tomlkit.parse(head)
    if isinstance(listed := document[key], Array):
        _edit_list(listed, wanted)
    else:
        document[key] = list(wanted)
    return document.as_string()


def split_tail(block: str) -> tuple[str, str]:
    """Cuts off the comments and blank lines at a block's end, which belong to the next entry."""
    lines = (block if block.endswith("\n") else f"{block}\n").split("\n")[:-1]
    end = len(lines)
    while end and lines[end - 1].lstrip()[:1] in ("", "#") and _is_toml(lines[: end - 1]):
        end -= 1
    body, tail = ("".join(f"{line}\n" for line in part) for part in (lines[:end], lines[end:]))
    return body, tail


def comments(block: str) -> str:
    """Returns the comment lines of an entry that is removed, which may be about the next."""
    (tables,) = tomlkit.parse(block).values()
    return "".join(_comment_lines(tables[0]))


def _comment_lines(table: Table) -> Iterable[str]:
    started = False
    for _, item in table.value.body:
        if isinstance(item, Table):
            yield from _comment_lines(item)
        elif isinstance(item, Comment):
            started = True
            yield item.as_string()
        elif started and isinstance(item, Whitespace):
            yield item.as_string()


def _is_toml(lines: Sequence[str]) -> bool:
    try:
        tomllib.loads("\n".join(lines))
    except tomllib.TOMLDecodeError:  # What looked like a comment ends a string of several lines.
        return False
    return True


def _item(value: str | bool | Sequence[str] | Mapping[str, str]) -> Item:
    if isinstance(value, str | bool):
        return tomlkit.item(value)
    if isinstance(value, Mapping):
        table = tomlkit.inline_table()
        table.update(value)
        return table
    array = tomlkit.array()
    array.extend(value)
    return array.multiline(len(value) > 1 and len(array.as_string()) > _WIDTH)


def _spans_lines(item: object) -> bool:
    return isinstance(item, Array) and "\n" in item.as_string()


def _edit_list(array: Array, wanted: Sequence[str]) -> None:
    """Changes only the items that differ, since each may have a comment."""
    matcher = difflib.SequenceMatcher(None, list(map(str, array)), wanted, autojunk=False)
    for tag, start, stop, first, last in reversed(matcher.get_opcodes()):
        if tag == "equal":
            continue
        for index in reversed(range(start + last - first, stop)):
            del array[index]
        for index, text in enumerate(wanted[first:last], start):
            if index < stop:
                array[index] = text
            else:
                array.insert(index, text)
