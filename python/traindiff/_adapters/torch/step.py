"""The current step: where it ends, and which models and micro-batch it is at."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterable, Iterator, Sequence

import torch

from ..._core import Fingerprint, Kind, Role
from ..._session import Attributes, Session, Value
from . import internals, sharding, slices
from .cuts import Cut, reduction
from .generators import Generators
from .models import Model, Models, Named
from .origins import Origin, Origins
from .process import describe_process
from .steering import Steering
from .tensors import Fingerprinter

Fingerprints = list[tuple[int, Fingerprint]]  # of one tensor, each with the batch size that it was split by


class Step:
    def __init__(self, session: Session) -> None:
        self.session = session
        self.fingerprinter = Fingerprinter()
        self.models = Models()
        self.generators = Generators(session)
        self.batch_sizes: tuple[int, ...] = (0,)  # more than one where it is not known which axis has the samples
        self.distributed = False
        self.has_optimizer = False  # the newest model has been updated by one, or by a loss scaler
        self._prefixes: dict[str, int] = {}  # with a hash of the parameters' names and shapes of the last holder
        self._slicings: dict[str, Sequence[slices.Slicing]] = {}  # by a parameter's name
        self._placed: set[str] = set()  # the parameters that have been recorded in every place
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
        self.copies_back = False  # an optimizer has stepped on copies, from which the script updates the model
        self.origins = Origins()
        self.deferred: set[Model] = set()  # stages whose weights' gradients are taken apart from their inputs'
        self._updated: set[str] = set()
        self._begun = False
        self._roots_called: set[Model] = set()  # in this micro-batch
        self.micro_batch_open = False
        self._after_backward: tuple[list[Model], object] | None = None  # the models in use then, and their weights
        self.backward_node = 0  # the sequence number of the first autograd node made after the last backward pass

    @property
    def detailed(self) -> bool:
        return self.session.recorder.detailed

    @property
    def origin(self) -> Origin:
        return Origin(self.session.micro_batch, self.batch_sizes)

    @contextlib.contextmanager
    def in_micro_batch(self, origin: Origin) -> Iterator[None]:
        current, self.session.micro_batch = self.session.micro_batch, origin.micro_batch
        try:
            yield
        finally:
            self.session.micro_batch = current

    def end_if_updated(self) -> None:
        self.notice_update()
        if self.session.recorder.updated:
            self.session.next_step()
            self._reset()

    def notice_update(self) -> None:
        """With no optimizer, an update shows only as a change in the weights."""
        # Once the process group is gone, shards can no longer be placed.
        if self.copies_back and self.distributed == sharding.is_distributed():
            self.copies_back = False
            rest = [each for each in self.parameters() if each.tensor.requires_grad and each.name not in self._updated]
            if rest:
                self.record_updated(rest)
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
        weights = [named.values for named in self.parameters(models)]
        total = self.fingerprinter.total(weights)
        self.fingerprinter.settle()
        return [internals.version(weight) for weight in weights], total.hash, repr(total.norm)

    def enter_micro_batch(self, root: Model | None, apart: bool = False) -> bool:
        """A micro-batch ends with a backward pass, or when one of its models is called again. Says if one begins."""
        begins = apart or not self.micro_batch_open or root in self._roots_called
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
        self.distributed = sharding.is_distributed()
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
            self._placed.difference_update(named.name for named in parameters)
            count = sum(math.prod(named.shape) for named in parameters)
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
        slicings = slices.likely_slicings(model, parameters) if self.distributed else ()
        for named in parameters:
            attributes: dict[str, Value] = {
                "@trainable": named.tensor.requires_grad,
                "@aliases": " ".join(named.aliases),
            }
            if self.steering is not None and self.steering.has_loaded:
                attributes["@fed"] = True
            if self.distributed:
                attributes.update(slices.describe(model, named))
            self._slicings[named.name] = slicings
            self.record_parameter(Kind.weight, named, named.values, named.cut, attributes=attributes)
        for named in model.buffers():
            self.record(
                Kind.buffer, named.name, named.tensor, attributes=model.describe() if self.distributed else None
            )

    def _choose_prefix(self, model: Model) -> None:
        """The first model's names are bare, and a model that is built again takes over the old one's."""
        model.prefix = ""
        structure = hash(tuple((named.name, named.shape) for named in model.parameters()))
        taken = {other.prefix for other in self.used}
        numbered = (f"{model.label}_{number}" for number in range(2, len(self._prefixes) + len(taken) + 3))
        model.prefix = next(
            prefix
            for prefix in ("", model.label, *numbered)
            if prefix not in taken and self._prefixes.get(prefix, structure) == structure
        )
        self._prefixes[model.prefix] = structure

    def parameters(self, models: Iterable[Model] | None = None) -> list[Named]:
        """Of the models that the step has used. A tensor that two of them share is listed once."""
        found: dict[object, Named] = {}
        for model in self.used if models is None else models:
            for named in model.parameters():
                found.setdefault(named.key, named)
        return list(found.values())

    def meet(self, tensors: Sequence[torch.Tensor]) -> bool:
        """Find the models of those among `tensors` that the step has not met. Says whether there were any."""
        known = {id(named.tensor) for named in self.parameters()} if tensors else set()
        unknown = [tensor for tensor in tensors if id(tensor) not in known]
        for model in self.models.owners(unknown) if unknown else ():
            self.use(model, gradients=True, has_run=True)
        return bool(unknown)

    def record(
        self,
        kind: Kind,
        name: str,
        tensor: torch.Tensor,
        slot: str = "",
        attributes: Attributes | None = None,
        role: Role = Role.parameter,
        cut: Cut | None = None,
    ) -> int | None:
        fingerprint = self.fingerprinter.take(tensor, role, self.batch_sizes[0], cut)
        if self.distributed and reduction(tensor) is not None:
            attributes = {**(attributes or {}), "@partial": True}
        return None if fingerprint is None else self.session.emit(kind, name, slot, attributes, fingerprint)

    def record_parameter(
        self,
        kind: Kind,
        named: Named,
        tensor: torch.Tensor,
        cut: Cut | None,
        slot: str = "",
        attributes: Attributes | None = None,
    ) -> None:
        """A weight or its gradient, and the same as a slice of a larger tensor if it may be one."""
        slicings = self._slicings.get(named.name, ())
        if self.record(kind, named.name, tensor, slot, attributes, cut=cut) is None or cut is not None:
            return
        every_place = kind is Kind.weight and named.name not in self._placed
        for label, guess in slices.guesses(named.tensor, slicings, every_place):
            self._placed.add(named.name)
            self.record(Kind.alternative, named.name, tensor, attributes={"@slicing": label}, cut=guess)

    def by_sample(self, tensor: torch.Tensor, role: Role, batch_sizes: Sequence[int]) -> Fingerprints:
        taken = ((size, self.fingerprinter.take(tensor, role, size)) for size in batch_sizes)
        return [(size, fingerprint) for size, fingerprint in taken if fingerprint is not None]

    def emit(
        self, kind: Kind, name: str, slot: str, attributes: Attributes | None, fingerprints: Fingerprints, call: int = 0
    ) -> None:
        if not fingerprints:
            return
        self.session.emit(kind, name, slot, attributes, fingerprints[0][1], call)
        for size, fingerprint in fingerprints[1:]:
            sizes = {"@batch_size": size, "@instead_of": fingerprints[0][0]}
            self.session.emit(Kind.alternative, name, "", sizes, fingerprint)

    def record_updated(self, parameters: Sequence[Named]) -> None:
        self._updated.update(named.name for named in parameters)
        if self.detailed:
            for named in parameters:
                self.record_parameter(Kind.updated_weight, named, named.values, named.cut)
        if not self.detailed and (buffers := [named.tensor for model in self.used for named in model.buffers()]):
            self.record_total("buffer", [buffer for buffer in buffers if buffer.is_floating_point()])
        self.record_total("weight", [named.values for named in parameters], cuts=[named.cut for named in parameters])

    def record_total(
        self, name: str, tensors: Sequence[torch.Tensor], slot: str = "", cuts: Sequence[Cut | None] | None = None
    ) -> int:
        total = self.fingerprinter.total(tensors, cuts)
        event = self.session.emit(Kind.total, name, slot)
        with_shares = self.distributed and cuts is not None

        def read() -> Attributes:
            attributes: dict[str, Value] = {"@norm": total.norm}
            if total.hash is not None:
                attributes["@hash"] = f"{total.hash:x}"
            if with_shares:
                attributes["@plain"], attributes["@share"] = total.shares
            return attributes

        self.session.annotate_later(event, read)
        return event

    def annotate(self, event: int | None, key: str, scalar: torch.Tensor | None) -> None:
        """Give an event the present value of a one-element tensor, with no wait for its device."""
        fingerprint = None if scalar is None or scalar.numel() != 1 else self.fingerprinter.take(scalar, Role.probes)
        if event is not None and fingerprint is not None:
            self.session.annotate_later(event, lambda: {key: fingerprint.probes[0]})
