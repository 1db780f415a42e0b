"""A backward pass: the loss, its targets, and the parameters' gradients before and after."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Union

from .._core import Kind
from .._session import Attributes
from .forward import Forward
from .names import Named, Tensor
from .step import Step

Gradients = Sequence[tuple[Named, Tensor]]
Scale = Union[Tensor, float, None]  # what a loss scaler has multiplied the loss by


def begin(step: Step, forward: Forward, losses: Sequence[Tensor], scale: Scale = None, held: Gradients = ()) -> None:
    """`held` has the gradients that this pass will add to."""
    record_targets(step, forward, step.session.micro_batch)
    record_losses(step, forward, losses, scale)
    listen(step, forward, held)


def end(step: Step, forward: Forward, gradients: Gradients | None, scale: Scale = None) -> None:
    forward.listening = False
    if gradients is not None:
        record_gradients(step, gradients, "after", scale)
    step.note_backward()
    step.session.clock.enter("update")
    step.session.flush_if_large()


def record_targets(step: Step, forward: Forward, micro_batch: int) -> None:
    for index, (name, fingerprints, attributes) in enumerate(forward.loss_targets.pop(micro_batch, [])):
        step.emit(Kind.target, name, str(index), attributes, fingerprints)


def record_losses(
    step: Step, forward: Forward, losses: Sequence[Tensor], scale: Scale, more: Attributes | None = None
) -> list[int]:
    """Gives their events."""
    attributes = {**forward.loss_settings, **(more or {})} if step.detailed else None
    forward.loss_settings = {}
    events = [step.record(Kind.loss, "", loss, str(index), attributes) for index, loss in enumerate(losses)]
    for event in events:
        step.annotate(event, "@scale", scale)
    return [event for event in events if event is not None]


def listen(step: Step, forward: Forward, held: Gradients) -> None:
    step.session.clock.enter("backward", "forward")
    if step.detailed:
        step.generators.check_all("loss")
        with step.fingerprinter.together():
            for model in step.used:
                for named in model.buffers():
                    step.record(Kind.updated_buffer, named.name, named.tensor)
            for named, gradient in held:
                step.record(Kind.gradient, named.name, gradient, "before", shard=named.shard)
    forward.listening = True


def record_gradients(step: Step, gradients: Gradients, moment: str, scale: Scale = None) -> None:
    with step.fingerprinter.together():
        for named, gradient in gradients if step.detailed else ():
            step.record(Kind.gradient, named.name, gradient, moment, shard=named.shard)
        total = step.record_gradient_total(gradients)
    step.annotate(total, "@scale", scale)


def record_clipping(step: Step, gradients: Gradients, threshold: float) -> None:
    """Clipping hides a wrong factor on the gradients for as long as both runs are above the threshold."""
    for named, gradient in gradients if step.distributed else ():
        step.record(Kind.gradient, named.name, gradient, "reduced", shard=named.shard)
    total = step.record_total("clipped", [] if step.distributed else [gradient for _, gradient in gradients])
    step.session.annotate_later(total, lambda: {"@threshold": threshold})
