"""Which of a traced graph's tensors are computed from which, and by whose code."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Optional

import torch

from ...._introspection import is_a
from .. import internals as torch_internals
from . import internals
from .internals import Node

Owner = Optional[int]  # a call's place in its plan; None for the code around the calls


class Flow:
    """Has a vertex for each tensor, in the order in which they are made. Holds nothing of the graph."""

    def __init__(self) -> None:
        self.sources: list[list[int]] = []
        self.readers: list[list[int]] = []
        self.owners: list[Owner] = []

    def add(self, sources: Iterable[int], owner: Owner) -> int:
        vertex = len(self.owners)
        self.sources.append(list(sources))
        self.readers.append([])
        self.owners.append(owner)
        for source in self.sources[vertex]:
            self.readers[source].append(vertex)
        return vertex

    def behind(self, vertex: int, known: frozenset[int]) -> set[int]:
        """It, and the computed ones that it comes from with no known one in between."""
        return {each for each in _reach([vertex], self.sources, known) if self.sources[each]}

    def ahead(self, vertex: int, known: frozenset[int]) -> set[int]:
        """Those whose backward code has a part in its gradient, up to the ones whose own gradients are known."""
        passed = _reach([vertex], self.readers, known)
        return {reader for each in passed for reader in self.readers[each]}


def _reach(starts: Sequence[int], edges: Sequence[Sequence[int]], known: frozenset[int]) -> set[int]:
    found, pending = set(starts), list(starts)
    while pending:
        for following in edges[pending.pop()]:
            if following not in found and following not in known:
                found.add(following)
                pending.append(following)
    return found


class FlowReader:
    """Reads a graph, with its checkpointed parts put in their places."""

    def __init__(self, module: Any, owners: Mapping[Node, Owner]) -> None:
        self.flow = Flow()
        self.vertices: dict[Node, int] = {}
        self.first_nodes: dict[int, Node] = {}  # by the id of its example
        self._owners = owners
        self._results: dict[Node, Sequence[Node]] = {}  # of a checkpointed part
        self.arguments = [node for node in module.graph.nodes if node.op == "placeholder"]
        self.results = self._read(module, (), None)

    def _read(self, module: Any, arguments: Sequence[object], outer: Owner) -> Sequence[Node]:
        given = iter(arguments)
        for node in module.graph.nodes:
            owner = self._owners.get(node, outer)
            if node.op == "output":
                return node.args[0] if isinstance(node.args[0], (tuple, list)) else node.args
            if internals.is_checkpoint(node.target):
                self._results[node] = self._read(getattr(module, node.args[0].target), node.args[1:], owner)
            elif node.target is operator.getitem and node.args[0] in self._results:
                self._alias(node, self._results[node.args[0]][node.args[1]])
            elif node.op == "placeholder" and arguments:
                self._alias(node, next(given, None))
            else:
                self._add(node, owner)
        return ()

    def _alias(self, node: Node, other: object) -> None:
        if is_a(other, torch.fx.Node) and other in self.vertices:
            self.vertices[node] = self.vertices[other]

    def _add(self, node: Node, owner: Owner) -> None:
        example: Any = internals.example_of(node)
        if is_a(example, torch.Tensor):
            first = self.first_nodes.setdefault(id(example), node)
            # `contiguous`, `to` and a dropout that is off may return their argument.
            if first is not node and not torch_internals.version(example):
                self.vertices[node] = self.vertices[first]
                return
        elif is_a(example, (torch.SymInt, torch.SymFloat, torch.SymBool, torch.Size)):
            return
        sources = (self.vertices[each] for each in node.all_input_nodes if each in self.vertices)
        self.vertices[node] = self.flow.add(sources, owner)
