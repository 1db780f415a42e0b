"""The moments at which a run's real values are fed, jittered and kept, in that order.

A plain recording has none of this, and only reads.
"""

from __future__ import annotations

import contextlib
import sys
import weakref
from collections.abc import Iterator, Sequence
from typing import Callable, NamedTuple

import torch

from ..._feed import Feeder
from ..._kept import Misfit, Spec
from ..._session import Session
from . import internals, jitter, raw
from .cuts import Cut, of_placements
from .keeping import Keeper
from .models import Model, Place, join

# A whole validation set can fall into one step. Only this many of its forward passes are kept and fed.
_EVALUATION_CALLS = 64

_HOST = torch.device("cpu")

_Tensors = Sequence[tuple[str, torch.Tensor]]


class _Held(NamedTuple):
    spec: Spec
    values: torch.Tensor  # on this rank
    cut: Cut | None


class Steering:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._keeper = Keeper(session, session.rank)
        self._feeder = None if session.options.feed is None else Feeder(session.options.feed, session.rank)
        self._trained: weakref.WeakKeyDictionary[Model, bool] = weakref.WeakKeyDictionary()  # of each model met
        self.has_loaded = False  # the weights of the model that was met last
        self._nudged = 0
        self._step = -1
        self._evaluations = 0
        self._mode: str | None = None  # of the last top-level forward: "train", "eval", or None if it is left alone
        self._callee = ""
        self._losses = 0  # since that forward began
        self._dropouts = 0
        self._fed_masks: dict[tuple[int, torch.Size], torch.Tensor] = {}  # by the generator's state, in this step

    @contextlib.contextmanager
    def _moment(self) -> Iterator[None]:
        step = self._session.recorder.step
        if step != self._step:
            self._step, self._evaluations = step, 0
            self._fed_masks.clear()
        try:
            with internals.unobserved():
                if self._feeder is not None:
                    self._feeder.go_to(step)
                yield
        except Misfit as misfit:
            self._session.refuse(str(misfit))

    def flush(self) -> None:
        self._keeper.flush()

    def begin_forward(self, inputs: _Tensors, gradients: bool) -> None:
        """Draws that no function of ours sees, as in fused attention, follow from the generators' states."""
        with self._moment():
            self._evaluations += not gradients
            self._mode = "train" if gradients else "eval" if self._evaluations <= _EVALUATION_CALLS else None
            self._losses = self._dropouts = 0
            if self._mode is None or self._feeder is None:
                return
            for device in _devices(inputs):
                kept, own = self._feeder.generator_state(self._mode, device.type), raw.generator_state(device)
                if kept and own is not None and len(kept) == own.numel():
                    raw.set_generator_state(device, torch.frombuffer(kept, dtype=torch.uint8))

    def meet(self, model: Model, gradients: bool, has_run: bool) -> None:
        """When a step first uses a model, and when it first trains it. `has_run`: its forward was not seen."""
        with self._moment():
            held = [
                _Held(raw.spec_of(named.name, values, is_buffer), values, named.cut or of_placements(named.tensor))
                for is_buffer, group in ((False, model.parameters()), (True, model.buffers()))
                for named in group
                if (values := raw.plain(named.values)) is not None
            ]
            # Several parameters may lie in one flat tensor.
            tensors = list(
                {(each.values.data_ptr() or each.spec.name, each.spec.shape): each for each in held}.values()
            )
            trained = self._trained.get(model)
            self._trained[model] = bool(trained) or gradients
            self.has_loaded = False
            if not has_run:
                # A script may evaluate a model first, and only then load or initialise it.
                self.has_loaded = self._load(
                    tensors if self._has_same_ranks() else held, starts=trained is None or (gradients and not trained)
                )
                if self._session.options.jitter and (self.has_loaded or trained is None):
                    for values in (each.values for each in tensors if not each.spec.buffer):
                        self._nudged += 1
                        jitter.nudge(values, self._nudged)
            elif trained is None and self._changes_weights():
                sys.stderr.write(
                    f"traindiff: the weights of `{model.label}` are left as they are: they were first seen after "
                    "their forward pass, which ran in a compiled function or outside a module\n"
                )
            self._keeper.add_weights([(each.spec, each.values) for each in tensors])

    def _changes_weights(self) -> bool:
        return self._session.options.jitter or (self._feeder is not None and "weights" in self._feeder.feed.kinds)

    def _has_same_ranks(self) -> bool:
        return self._feeder is None or self._feeder.feed.ranks == self._session.world_size

    def _load(self, tensors: Sequence[_Held], starts: bool) -> bool:
        if self._feeder is None or not (starts or self._feeder.feed.reload_weights):
            return False
        # A run of another size has kept whole tensors, from which each rank takes its own part.
        cuts = [None if self._has_same_ranks() else each.cut for each in tensors]
        specs = [each.spec if cut is None else each.spec._replace(shape=cut.whole) for each, cut in zip(tensors, cuts)]
        pairs = self._feeder.weights(specs)
        for each, cut in zip(tensors, cuts):
            if (kept := pairs.get(each.spec.name)) is None:
                continue
            whole = raw.from_bytes(kept.spec, kept.read())
            if cut is None:
                each.values.copy_(whole)
            else:
                cut.fill(each.values, whole)
        return bool(pairs)

    def batch(self, place: Place, inputs: _Tensors) -> dict[str, torch.Tensor]:
        """The tensors that the top-level forward is to get in place of its own, by slot."""
        callee = self._callee = join(place.model.prefix or "", place.path)
        if self._mode is None:
            return {}
        with self._moment():
            own = {slot: values for slot, tensor in inputs if (values := _data(tensor)) is not None}
            specs = [raw.spec_of(slot, values) for slot, values in own.items()]
            kept = {} if self._feeder is None else self._feeder.inputs(self._mode, callee, specs)
            fed = {slot: raw.in_place_of(own[slot], raw.from_bytes(*values)) for slot, values in kept.items()}
            for slot, values in {**own, **fed}.items():
                self._keeper.add("batches", f"input/{self._mode}/{callee}/{slot}", values)
            for device in _devices(inputs) if self._keeper.wants("masks") else ():
                if (state := raw.generator_state(device)) is not None:
                    self._keeper.add("masks", f"generator/{self._mode}/{device.type}", state)
        return fed

    def note_inner_loss(self) -> None:
        """A model that computes its own loss makes the targets from its arguments, and that code is under test."""
        if self._feeder is not None:
            self._feeder.has_targets = True

    def target(self, target: torch.Tensor, shape: Sequence[int], trains: bool) -> torch.Tensor | None:
        """What a loss function is to get in place of `target`, with the shape that its prediction needs."""
        mode = "train" if trains else "eval"
        if not trains and self._mode != "eval":
            return None
        with self._moment():
            own = _data(target)
            if own is None:
                return None
            spec = raw.spec_of("", own)._replace(shape=tuple(shape))
            kept = None if self._feeder is None else self._feeder.target(mode, self._losses, spec)
            fed = None if kept is None else raw.in_place_of(own, raw.from_bytes(*kept))
            self._keeper.add("batches", f"target/{mode}/{self._losses}", own if fed is None else fed)
            self._losses += 1
        return fed

    def dropout(self, like: torch.Tensor, drop: Callable[[torch.Tensor], torch.Tensor]) -> torch.Tensor | None:
        """The mask to apply, or None if the dropout itself is about to draw the right one."""
        feeds = self._feeder is not None and "masks" in self._feeder.feed.kinds
        if self._mode is None or not (feeds or self._keeper.wants("masks")):
            return None
        with self._moment():
            values, state = raw.plain(like), raw.generator_state(like.device)
            if values is None or state is None or values.shape != like.shape:
                return None
            key = (hash(raw.to_bytes(state)), like.shape)
            # Checkpointing puts the generator back before it runs a forward again, so the state tells which mask it is.
            if internals.in_backward() and key not in self._fed_masks:
                return None
            mask = own = drop(torch.ones_like(values)) != 0
            if internals.in_backward():
                return self._fed_masks[key]
            kept = self._feeder.mask(like.shape) if self._feeder is not None else None
            if kept is not None:
                mask = raw.in_place_of(own, raw.from_bytes(raw.spec_of("", own), kept))
            self._keeper.add("masks", f"mask/{self._callee}/{self._dropouts}", mask)
            self._dropouts += 1
            if mask is own or torch.equal(mask, own):
                raw.set_generator_state(like.device, state)
                return None
            self._fed_masks[key] = mask
        return mask

    def begin_backward(self) -> None:
        with self._moment():
            if self._feeder is not None:
                self._feeder.begin_backward()

    def begin_update(self) -> None:
        with self._moment():
            if self._feeder is not None:
                self._feeder.begin_update()


def _devices(inputs: _Tensors) -> list[torch.device]:
    return list({device.type: device for device in (_HOST, *(tensor.device for _, tensor in inputs))}.values())


def _data(tensor: torch.Tensor) -> torch.Tensor | None:
    """A tensor that takes a gradient is no data: a copy of it would be cut off from the user's graph."""
    if tensor.requires_grad or isinstance(tensor, torch.nn.Parameter) or internals.local_part(tensor) is not None:
        return None
    values = raw.plain(tensor)
    return values if values is not None and values.numel() else None
