"""Carries a value's mark from TorchDynamo's graph down to the code that runs, and hands the value over there.

A mark is only an entry in a node's `meta`, which no pass of the compiler looks at. A node would change fusion.
"""

from __future__ import annotations

import functools
import threading
from collections.abc import Sequence
from typing import Any, Callable, NamedTuple

import torch

from ...._introspection import is_a
from .. import internals as torch_internals
from ..guard import attempt
from ..interception import Function, wrap
from . import internals
from .internals import Node

_TAKES = "traindiff_takes"  # on TorchDynamo's nodes
_MARKS = "traindiff_marks"  # on the operators' nodes
# Part of the caches' keys: raise it when the generated lines change.
_LINES_VERSION = 1

_aten = torch.ops.aten
# Each has its argument's values in their order. The compiler drops a pair of them that cancels.
_RESHAPES = (_aten.view, _aten._unsafe_view, _aten.clone, _aten.alias, _aten.detach, _aten.squeeze, _aten.unsqueeze)


class Take(NamedTuple):
    """After the node that has this, a tensor holds the value."""

    value: int
    node_name: str  # of the tensor's node; empty if that is the same one


def mark_of(value: int, is_gradient: bool) -> int:
    return 2 * value + is_gradient


def add_take(node: Node, take: Take) -> None:
    node.meta[_TAKES] = (*node.meta.get(_TAKES, ()), take)


class Taps(threading.local):
    """What generated code sees. Set around one run of one graph, by the thread that runs it."""

    wanted: frozenset[int] | set[int] = frozenset()
    receive: Callable[[int, torch.Tensor], None] | None = None

    def take(self, mark: int, buffer: object, *view: Any) -> None:
        attempt(self._take, mark, buffer, view)

    def _take(self, mark: int, buffer: Any, view: Sequence[Any]) -> None:
        if self.receive is None or not is_a(buffer, torch.Tensor):
            return
        if view:
            with torch_internals.unobserved():
                buffer = buffer.as_strided(view[0], view[1], buffer.storage_offset() + view[2])
        self.receive(mark, buffer)


TAPS = Taps()


def install() -> None:
    vars(torch)["_traindiff_taps"] = TAPS
    wrap(torch.fx.Interpreter, "run_node", _marking)
    wrap(torch.fx.Node, "replace_all_uses_with", _keeping_marks)
    internals.before_running_as_python(_insert_at_marks)
    internals.follow_lowering(_is_wanted, _lines_for, _cache_key)


def _marking(original: Function) -> Function:
    """AOTAutograd interprets TorchDynamo's graph, and traces the operators that this runs."""

    def run_node(interpreter: Any, node: Node) -> object:
        result = original(interpreter, node)
        # Where DDP splits a graph, an argument gets a copy of its node's entries.
        if _TAKES in node.meta and node.op != "placeholder":
            attempt(internals.has_fitted, _mark_results, interpreter, node, result)
        return result

    return run_node


def _mark_results(interpreter: Any, node: Node, result: object) -> None:
    for value, name in node.meta[_TAKES] if internals.is_tracing_operators() else ():
        tensor: Any = (
            next((each for key, each in interpreter.env.items() if key.name == name), None) if name else result
        )
        if is_a(tensor, torch.Tensor):
            _mark(mark_of(value, False), tensor)
            on_gradient(tensor, functools.partial(internals.has_fitted, _mark, mark_of(value, True)))


def on_gradient(tensor: torch.Tensor, listener: Callable[[torch.Tensor], object]) -> None:
    number = tensor.output_nr

    def hook(gradients: Sequence[torch.Tensor | None]) -> None:
        if gradients[number] is not None:
            attempt(listener, gradients[number])

    if tensor.grad_fn is not None:
        torch_internals.keep_from_compiler(hook, callees_too=True)
        tensor.grad_fn.register_prehook(hook)


def _mark(mark: int, tensor: torch.Tensor) -> None:
    node = internals.traced_node(tensor)
    while node is not None:
        _add_marks(node, (mark,))
        node = node.args[0] if getattr(node.target, "overloadpacket", None) in _RESHAPES else None


def _add_marks(node: Node, marks: Sequence[int]) -> None:
    node.meta[_MARKS] = tuple(sorted({*node.meta.get(_MARKS, ()), *marks}))


def _keeping_marks(original: Function) -> Function:
    def replace_all_uses_with(node: Node, replace_with: object, *args: object, **kwargs: object) -> object:
        users = original(node, replace_with, *args, **kwargs)
        if _MARKS in node.meta and not node.users and is_a(replace_with, torch.fx.Node):
            _add_marks(replace_with, node.meta[_MARKS])
        return users

    return replace_all_uses_with


def _cache_key(module: Any) -> object:
    """Two graphs with the same operators may have their modules' borders in other places."""
    graphs = [each.graph for each in module.modules() if is_a(each, torch.fx.GraphModule)] if module else []
    return repr((_LINES_VERSION, [(node.meta.get(_TAKES), node.meta.get(_MARKS)) for g in graphs for node in g.nodes]))


# Inductor


def _marks_in(node: Node, is_backward: bool) -> list[int]:
    """A backward graph has copies of the forward nodes that it takes or computes again."""
    return [mark for mark in node.meta.get(_MARKS, ()) if mark % 2 == is_backward]


def _is_wanted(node: Node, is_backward: bool) -> bool:
    return _MARKS in node.meta and bool(_marks_in(node, is_backward))


def _lines_for(stored: internals.Stored) -> list[str]:
    """They do nothing in a process that is not recorded, should a program's own cache take them there."""
    taps = "torch._traindiff_taps"
    lines = []
    for mark in stored.node.meta[_MARKS]:
        lines.append(f"try: {mark} in {taps}.wanted and {taps}.take({mark}, {stored.arguments})")
        lines.append("except (AttributeError, NameError): pass")
    return lines


# Graphs that run as Python


def _tap(mark: int, tensor: object) -> None:
    if mark in TAPS.wanted:
        TAPS.take(mark, tensor)


def _insert(node: Node, mark: int, tensor: Node) -> None:
    following = node.next
    while following.op == "placeholder":
        following = following.next
    with node.graph.inserting_before(following):
        node.graph.call_function(_tap, (mark, tensor))


def _insert_at_marks(module: Any) -> None:
    for node in list(module.graph.nodes):
        for mark in node.meta.get(_MARKS, ()):
            _insert(node, mark, node)


def insert_at_takes(module: Any) -> None:
    """For TorchDynamo's own graph. Its values have autograd nodes, so their gradients need no taps."""
    for each in module.modules():
        if is_a(each, torch.fx.GraphModule):
            nodes = {node.name: node for node in each.graph.nodes}
            for node in nodes.values():
                for value, name in node.meta.get(_TAKES, ()):
                    if (tensor := nodes.get(name or node.name)) is not None:
                        _insert(node, mark_of(value, False), tensor)
            each.recompile()
