"""What each module's own code and the loss's have computed: their operators in order, and the constants of those.

It is recorded in steps with detail, and in the others when it has changed.
"""

from __future__ import annotations

import collections
from collections.abc import Iterable, Mapping
from typing import NamedTuple, Optional, Union

from torch.autograd.function import BackwardCFunction

from ..._core import Fingerprint, Kind, Role
from ..._session import Value
from . import graph
from .constants import VARIES, Constant, constants_of
from .internals import Node
from .step import Step

Owner = Optional[str]  # a module's name; None for the script's code, which computes the loss
_Facts = dict[str, Union[Value, Fingerprint]]

# A loop over time steps repeats itself, and its length follows the batch.
_MOST_NODES = 256
# A larger table is a mask that is made from the batch, or dear to read.
_LARGEST_TABLE = 1 << 18
# What has changed this often follows the data or a schedule, and is not looked at again.
_MOST_CHANGES = 3


class Operator(NamedTuple):
    name: str
    edges: int  # a `detach` takes one away, and may leave the operators as they are
    is_custom: bool
    constants: list[tuple[str, Constant]]


def operator_of(node: Node) -> Operator:
    name = graph.operator_name(node)
    edges = sum(following is not None for following, _ in node.next_functions)
    return Operator(name, edges, isinstance(node, BackwardCFunction), list(constants_of(node, name)))


class Code:
    def __init__(self, step: Step) -> None:
        self._step = step
        self._now: dict[Owner, _Facts] = {}
        self._last: dict[Owner, dict[str, Value]] = {}
        self._changes: collections.Counter[tuple[Owner, str]] = collections.Counter()

    def describe(self, owner: Owner, settings: Mapping[str, Value]) -> None:
        self._now[owner] = dict(settings)

    def read(self, nodes: Mapping[Owner, Iterable[Node | Operator]]) -> None:
        """Before backward frees what they have saved."""
        tables: dict[int, tuple[object, Fingerprint | None]] = {}  # layers share theirs
        fingerprinter = self._step.fingerprinter
        with fingerprinter.together():
            for owner, own in nodes.items():
                facts = self._now.setdefault(owner, {})
                if self._varies(owner, "@operators"):
                    continue
                operators = []
                edges = 0
                for place, node in zip(range(_MOST_NODES), own):
                    operator = node if type(node) is Operator else operator_of(node)
                    operators.append(operator.name)
                    edges += operator.edges
                    if operator.is_custom:
                        facts["@custom"] = True
                    for name, value in operator.constants:
                        key = f"{operator.name}.{name}.{place}"
                        if isinstance(value, (bool, float, str)):
                            facts[key] = value
                        elif not self._varies(owner, f"@{key}") and value.numel() <= _LARGEST_TABLE:
                            if id(value) not in tables:
                                tables[id(value)] = (value, fingerprinter.take(value, Role.parameter))
                            facts[f"@{key}"] = tables[id(value)][1] or ""
                facts["@operators"], facts["@edges"] = " ".join(operators), edges

    def record(self) -> None:
        """At the end of a step, once its fingerprints are settled."""
        now, self._now = self._now, {}
        for owner, facts in now.items():
            values = {key: _short_hash(each) if isinstance(each, Fingerprint) else each for key, each in facts.items()}
            last = self._last.get(owner)
            if last is not None and last != values:
                values = self._without_habits(owner, last, values)
            if last != values or self._step.detailed:
                self._last[owner] = values
                attributes = {**values, "@module": owner or "", "@same": last == values}
                self._step.session.emit(Kind.total, "code", "loss" if owner is None else "", attributes)

    def _without_habits(self, owner: Owner, last: dict[str, Value], values: dict[str, Value]) -> dict[str, Value]:
        # Constants are known by their place among the operators.
        has_other_operators = not self._varies(owner, "@operators") and last.get("@operators") != values.get(
            "@operators"
        )
        for key in last.keys() | values.keys():
            if last.get(key) != values.get(key) and (key == "@operators" or not has_other_operators):
                self._changes[owner, key] += 1
            if self._varies(owner, key):
                values[key] = VARIES
        return values

    def _varies(self, owner: Owner, key: str) -> bool:
        return self._changes.get((owner, key), 0) >= _MOST_CHANGES


def _short_hash(table: Fingerprint) -> int:
    return table.hash >> 48
