"""A backward pass: the loss, its targets, and the parameters' gradients before and after."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import torch

from ..._core import Kind, Role
from . import graph, internals
from .forward import Forward
from .step import Step


class Pass(NamedTuple):
    scale: torch.Tensor | None  # a loss scaler's factor
    inputs: Sequence[torch.Tensor] | None  # for torch.autograd.grad, which returns the gradients


def begin(step: Step, forward: Forward, losses: Sequence[torch.Tensor], backward: Pass) -> None:
    if not step.saw_forward or (not step.micro_batch_open and graph.made_since(losses, step.backward_node)):
        # The forward ran inside a compiled function, or without modules: this is the first sign of a new step.
        step.end_if_updated()
        step.enter_micro_batch(None)
        step.name([leaf for leaf in graph.leaves(losses) if leaf.requires_grad])
    nodes = graph.loss_nodes(losses, forward.output_nodes)
    _record_targets(step, forward, nodes)
    attributes = {**forward.loss_settings, "@operators": graph.operators(nodes)} if step.detailed else None
    forward.loss_settings = {}
    for index, loss in enumerate(losses):
        step.annotate(step.record(Kind.loss, "", loss, str(index), attributes), "@scale", backward.scale)
    if step.detailed:
        step.generators.check_all("loss")
        for model in step.used:
            for named in model.buffers():
                step.record(Kind.updated_buffer, named.name, named.tensor)
        for named in step.parameters() if backward.inputs is None else ():
            if named.tensor.grad is not None:
                step.record(Kind.gradient, named.name, named.tensor.grad, "before")
    forward.listening = True


def end(step: Step, forward: Forward, backward: Pass, results: Sequence[torch.Tensor | None]) -> None:
    forward.listening = False
    if backward.inputs is None:
        pairs = [(named, named.tensor.grad) for named in step.parameters()]
    else:
        names = step.name(backward.inputs)
        pairs = [(names[id(tensor)], gradient) for tensor, gradient in zip(backward.inputs, results)]
    gradients = {named.name: gradient for named, gradient in pairs if gradient is not None}
    if step.detailed:
        for name, gradient in gradients.items():
            step.record(Kind.gradient, name, gradient, "after")
    step.annotate(step.record_total("gradient", list(gradients.values())), "@scale", backward.scale)
    step.note_backward()
    step.session.flush_if_large()


def _record_targets(step: Step, forward: Forward, nodes: Sequence[internals.Node]) -> None:
    found = [(node, saved) for node in nodes if (saved := internals.saved_target(node)) is not None]
    given, forward.loss_targets = forward.loss_targets, []
    for index, (name, fingerprint) in enumerate(() if found else given):
        step.session.emit(Kind.target, name, str(index), None, fingerprint)
    found.sort(key=lambda entry: internals.sequence_number(entry[0]))
    for index, (node, (target, reduction)) in enumerate(found):
        if not target.requires_grad:
            step.record(
                Kind.target, graph.operator_name(node), target, str(index), {"@reduction": reduction}, Role.batch
            )
