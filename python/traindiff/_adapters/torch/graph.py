"""Reads the autograd graph, and hooks it without adding a node: that would change the order of sums."""

from __future__ import annotations

import collections
import functools
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Callable, Optional

import torch

from ..._core import Kind, walk_graph
from .. import guard
from ..forward import Listening
from . import internals
from .internals import Node

Shape = tuple[int, ...]
Edge = tuple[Node, int]  # and which of its outputs
Source = tuple[str, Shape]  # a slot, and the shape that its tensor had
Listener = Callable[[Listening, Kind, str, torch.Tensor, Shape], None]
_Gradients = Sequence[Optional[torch.Tensor]]

# Between a model's output and the loss lie a few operators; a sum of losses over time steps has some more.
_LOSS_NODES = 256

_SUFFIX = re.compile(r"Backward\d*$")


def edges(tensor: torch.Tensor) -> list[Edge]:
    """Where the tensor's gradient arrives. A view that is changed in place gets its gradient at its base."""
    node = tensor.grad_fn
    if node is None or tensor.is_nested:
        return []
    found = [(node, tensor.output_nr)]
    base = internals.view_base(tensor)
    if (
        base is not None
        and base.grad_fn is not None
        and base.dtype == tensor.dtype
        and base.numel() == tensor.numel()
        and base.is_contiguous()
        and tensor.is_contiguous()
    ):
        found.append((base.grad_fn, base.output_nr))
    return found


class Hook:
    """On one node. A step has thousands, and each object that they keep alive brings a full collection nearer."""

    __slots__ = ("_listener", "_origin", "_wanted")

    def __init__(self, listener: Listener, origin: Listening, wanted: tuple[tuple[int, str, Shape], ...]) -> None:
        self._listener, self._origin, self._wanted = listener, origin, wanted

    def __call__(self, gradients: _Gradients, of_outputs: _Gradients | None = None) -> None:
        """A pre-hook gets only the gradients of the node's outputs."""
        try:
            kind = Kind.output_gradient if of_outputs is None else Kind.input_gradient
            for index, slot, shape in self._wanted:
                if (gradient := gradients[index]) is not None:
                    self._listener(self._origin, kind, slot, gradient, shape)
        except Exception as error:
            guard.fail(error)


internals.keep_from_compiler(Hook.__call__, callees_too=True)


def hook_output(tensor: torch.Tensor, slot: str, first_node: int, listener: Listener, origin: Listening) -> None:
    """Listen for the gradient of an output, if the call made it: a tensor passed through has others' gradients too."""
    for node, number in reversed(edges(tensor)):
        if internals.sequence_number(node) >= first_node:
            node.register_prehook(Hook(listener, origin, ((number, slot, tuple(tensor.shape)),)))
            return


def hook_inputs(
    roots: list[Node],
    inputs: dict[Edge, Source],
    first_node: int,
    children: list[int],
    listener: Listener,
    origin: Listening,
) -> list[Node]:
    """Listen on each of the call's nodes that has an edge to an input, and return those that its own code made.

    A hook on the input itself would also see what other consumers send back, such as a residual branch.
    """
    at_inputs, own = walk_graph(roots, inputs, first_node, children, internals.SEQUENCE_NUMBER, "next_functions")
    for node, wanted in at_inputs:
        node.register_hook(Hook(listener, origin, wanted))
    return own


def uses_cast_from_before(nodes: Iterable[Node], number: int) -> bool:
    """Whether one of them takes a copy of a parameter that was made before the node with this sequence number."""
    return any(
        following is not None
        and internals.sequence_number(following) < number
        and operator_name(following) == "ToCopy"
        and operator_name(following.next_functions[0][0]) == "AccumulateGrad"
        for node in nodes
        for following, _ in node.next_functions
    )


def operator_name(node: Node) -> str:
    # A custom function may keep a `name` of its own on its context, which is the node.
    return _short_name(type(node).name(node))


@functools.lru_cache(maxsize=4096)
def _short_name(name: str) -> str:
    return _SUFFIX.sub("", name.rpartition("::")[2])


def operators(nodes: Iterable[Node], more: Iterable[str] = ()) -> str:
    return " ".join(sorted({*map(operator_name, nodes), *more}))


def _breadth_first(roots: Iterable[Node], descend: Callable[[Node], bool]) -> Iterator[Node]:
    pending = collections.deque(node for node in roots if node is not None)
    seen = set(pending)
    while pending:
        node = pending.popleft()
        yield node
        for following, _ in node.next_functions if descend(node) else ():
            if following is not None and following not in seen:
                seen.add(following)
                pending.append(following)


def nearby(roots: Iterable[Node], descend: Callable[[Node], bool]) -> Iterator[Node]:
    return itertools.islice(_breadth_first(roots, descend), _LOSS_NODES)


def loss_nodes(losses: Iterable[torch.Tensor], model_outputs: set[int]) -> list[Node]:
    """The nodes between the losses and the model's outputs, given by their sequence numbers."""

    def descend(node: Node) -> bool:
        return internals.sequence_number(node) not in model_outputs and not hasattr(type(node), "_saved_target")

    nodes = nearby((loss.grad_fn for loss in losses), descend)
    return [node for node in nodes if node.next_functions and internals.sequence_number(node) not in model_outputs]


def made_since(losses: Iterable[torch.Tensor], first_node: int) -> bool:
    """Whether the whole graph is new, and so is not one that an earlier backward pass has retained."""
    nodes = _breadth_first((loss.grad_fn for loss in losses), lambda _: True)
    return all(internals.sequence_number(node) >= first_node for node in nodes)


def made_after(roots: Iterable[Node], first_node: int) -> list[Node]:
    def is_new(node: Node) -> bool:
        return internals.sequence_number(node) >= first_node

    return list(filter(is_new, _breadth_first(roots, is_new)))


def leaves(losses: Iterable[torch.Tensor]) -> list[torch.Tensor]:
    nodes = _breadth_first((loss.grad_fn for loss in losses), lambda _: True)
    return [node.variable for node in nodes if operator_name(node) == "AccumulateGrad"]
