"""A fact has a `@value`, and perhaps more attributes. docs/format.md lists them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Union

Value = Union[bool, int, float, str]
Fact = dict[str, Value]
Facts = dict[str, Fact]  # by key


def plain(values: Mapping[str, Value]) -> Facts:
    return {key: {"@value": value} for key, value in values.items()}
