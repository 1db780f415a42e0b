"""The current step: where it ends, and which models and micro-batch it is at."""

from __future__ import annotations

from collections.abc import Sequence

import torch

from ..._core import Kind, Role
from ..._session import Attributes, Session
from . import internals
from .generators import Generators
from .models import Model, Models, Named
from .process import describe_process
from .steering import Steering
from .tensors import Fingerprinter


class Step:
    def __init__(self, session: Session) -> None:
        self.session = session
        self.fingerprinter = Fingerprinter()
        self.models = Models()
        self.generators = Generators(session)
        self.batch_size = 0
        self.has_optimizer = False  # the newest model has been updated by one, or by a loss scaler
        self._prefixes: dict[str, int] = {}  # with a hash of the parameters' names and shapes of the last holder
        self._reset()
        describe_process(session)
        options = session.options
        self.steering = Steering(session) if options.keep or options.feed or options.jitter else None

    def _reset(self) -> None:
        self.used: dict[Model, bool] = {}  # whether with gradients
        self.saw_forward = False  # one with gradients
        self.has_scaler = False
        self.hides_training = False  # a forward ran where its values can't be read
        self.optimizer_steps = 0
        self._begun = False
        self._roots_called: set[Model] = set()  # in this micro-batch
        self.micro_batch_open = False
        self._after_backward: tuple[list[Model], object] | None = None  # the models in use then, and their weights
        self.backward_node = 0  # the sequence number of the first autograd node made after the last backward pass

    @property
    def detailed(self) -> bool:
        return self.session.recorder.detailed

    def end_if_updated(self) -> None:
        self.notice_update()
        if self.session.recorder.updated:
            self.session.next_step()
            self._reset()

    def notice_update(self) -> None:
        """With no optimizer, an update shows only as a change in the weights."""
        if self._after_backward is None or self.has_optimizer:
            return
        models, before = self._after_backward
        if self._weights_of(models) != before:
            self._after_backward = None
            if self.parameters():  # a model that was freed has changed too, but can't be read
                self.record_updated(self.parameters())
            self.session.recorder.note_update()

    def note_backward(self) -> None:
        self.micro_batch_open = False
        if not self.has_optimizer:
            self._after_backward = (list(self.used), self._weights_of(list(self.used)))
        self.backward_node = internals.next_sequence_number()

    def _weights_of(self, models: Sequence[Model]) -> object:
        weights = [named.tensor for model in models for named in model.parameters()]
        total = self.fingerprinter.total(weights)
        self.fingerprinter.settle()
        return [internals.version(weight) for weight in weights], total.hash, repr(total.norm)

    def enter_micro_batch(self, root: Model | None) -> bool:
        """A micro-batch ends with a backward pass, or when one of its models is called again. Says if one begins."""
        begins = not self.micro_batch_open or root in self._roots_called
        if begins:
            self.session.micro_batch += bool(self._begun)
            self._roots_called.clear()
            self.micro_batch_open = True
        if root is not None:
            self._roots_called.add(root)
        return begins

    def use(self, model: Model, gradients: bool, has_run: bool = False) -> None:
        """Record a model's weights when the step first runs it, and again when it first trains it."""
        known = self.used.get(model)
        if known is not None and known >= gradients:
            return
        is_new = model.prefix is None
        if is_new or any(other.prefix == model.prefix and other is not model for other in self.used):
            self._choose_prefix(model)
        parameters = model.parameters()
        if gradients and not model.trained and any(named.tensor.requires_grad for named in parameters):
            model.trained = True
            if not any(self.used.values()):
                self.has_optimizer = False
                self.session.recorder.note_new_model()
        self.used[model] = gradients
        if is_new:
            count = sum(named.tensor.numel() for named in parameters)
            self.session.emit(Kind.model, model.prefix or "", "", {"@class": model.class_name, "@parameters": count})
        if self.steering is not None:
            self.steering.meet(model, gradients, has_run)
        if self.detailed:
            self.record_weights(model)
        self._begun = True

    def record_weights(self, model: Model) -> None:
        parameters = model.parameters()
        for device in dict.fromkeys(named.tensor.device for named in parameters):
            self.generators.add_device(device)
        if not self._begun:
            self.generators.begin_step()
        for named in parameters:
            attributes: Attributes = {"@trainable": named.tensor.requires_grad, "@aliases": " ".join(named.aliases)}
            if self.steering is not None and self.steering.has_loaded:
                attributes = {**attributes, "@fed": True}
            self.record(Kind.weight, named.name, named.tensor, attributes=attributes)
        for named in model.buffers():
            self.record(Kind.buffer, named.name, named.tensor)

    def _choose_prefix(self, model: Model) -> None:
        """The first model's names are bare, and a model that is built again takes over the old one's."""
        model.prefix = ""
        structure = hash(tuple((named.name, named.tensor.shape) for named in model.parameters()))
        taken = {other.prefix for other in self.used}
        numbered = (f"{model.label}_{number}" for number in range(2, len(self._prefixes) + len(taken) + 3))
        model.prefix = next(
            prefix
            for prefix in ("", model.label, *numbered)
            if prefix not in taken and self._prefixes.get(prefix, structure) == structure
        )
        self._prefixes[model.prefix] = structure

    def parameters(self) -> list[Named]:
        """Of the models that the step has used. A tensor that two of them share is listed once."""
        found: dict[int, Named] = {}
        for model in self.used:
            for named in model.parameters():
                found.setdefault(id(named.tensor), named)
        return list(found.values())

    def name(self, tensors: Sequence[torch.Tensor]) -> dict[int, Named]:
        """Parameters by id, after finding the models of those among `tensors` that the step has not met."""
        names = {id(named.tensor): named for named in self.parameters()}
        unknown = [tensor for tensor in tensors if id(tensor) not in names]
        if not unknown:
            return names
        for model in self.models.owners(unknown):
            self.use(model, gradients=True, has_run=True)
        return {id(named.tensor): named for named in self.parameters()}

    def record(
        self,
        kind: Kind,
        name: str,
        tensor: torch.Tensor,
        slot: str = "",
        attributes: Attributes | None = None,
        role: Role = Role.parameter,
    ) -> int | None:
        fingerprint = self.fingerprinter.take(tensor, role, self.batch_size)
        return None if fingerprint is None else self.session.emit(kind, name, slot, attributes, fingerprint)

    def record_updated(self, parameters: Sequence[Named]) -> None:
        if self.detailed:
            for named in parameters:
                self.record(Kind.updated_weight, named.name, named.tensor)
        if not self.detailed and (buffers := [named.tensor for model in self.used for named in model.buffers()]):
            self.record_total("buffer", [buffer for buffer in buffers if buffer.is_floating_point()])
        self.record_total("weight", [named.tensor for named in parameters])

    def record_total(self, name: str, tensors: Sequence[torch.Tensor], slot: str = "") -> int:
        total = self.fingerprinter.total(tensors)
        event = self.session.emit(Kind.total, name, slot)

        def read() -> Attributes:
            return {"@norm": total.norm} if total.hash is None else {"@norm": total.norm, "@hash": f"{total.hash:x}"}

        self.session.annotate_later(event, read)
        return event

    def annotate(self, event: int | None, key: str, scalar: torch.Tensor | None) -> None:
        """Give an event the present value of a one-element tensor, with no wait for its device."""
        fingerprint = None if scalar is None or scalar.numel() != 1 else self.fingerprinter.take(scalar, Role.probes)
        if event is not None and fingerprint is not None:
            self.session.annotate_later(event, lambda: {key: fingerprint.probes[0]})
