"""Module calls: their batches, inputs and outputs, and the hooks that will see those tensors' gradients."""

from __future__ import annotations

import functools
import threading
import weakref
from types import FrameType

import torch
from torch.nn import Module

from ..._core import Kind, Role
from ..._session import Value
from ..attributes import scalars
from . import graph, internals, loaders, pipelines, sharding
from .arguments import input_tensors, replace_inputs, tensors_in
from .call import Call, Tensors, is_running
from .guard import guarded
from .models import Place, unwrapped, walk
from .operations import Operations
from .stages import Stages
from .step import Fingerprints, Step
from .summary import Summaries

# Past this many calls in a step, a top-level call is recorded as one opaque module. Evaluation gets fewer, since a
# whole validation set can fall into one step.
_TRAINING_CALLS = 65536
_EVALUATION_CALLS = 4096


class Forward:
    def __init__(self, step: Step) -> None:
        self._step = step
        self._session = step.session
        self._stack: list[Call] = []
        self._thread = 0
        self._counted_step = -1
        self._calls = 0
        self._seen: dict[int, tuple[weakref.ref[torch.Tensor], int, Fingerprints]] = {}
        self._without_graph: dict[str, int] = {}  # a module's call id, or 0 if it had several
        self._operations = Operations(step, self._current_call) if step.session.options.level == "op" else None
        self._summaries = Summaries(step)
        self._stages = Stages()
        self.listening = False  # to gradients: only during the backward passes that train
        self.output_nodes: set[int] = set()
        self.loss_settings: dict[str, Value] = {}
        self.loss_targets: dict[int, list[tuple[str, Fingerprints]]] = {}  # by micro-batch
        self.fed_args: tuple[object, ...] | None = None  # for the pre-hook to return

    @property
    def running(self) -> bool:
        return bool(self._stack)

    def before(self, module: Module, args: tuple[object, ...], frame: FrameType) -> None:
        stack = self._stack
        if stack:
            if self._thread != threading.get_ident():
                return
            while stack and not is_running(stack[-1].frame, frame):  # KeyboardInterrupt skips even always_call hooks
                self._pop()
        if not stack:
            self._thread = threading.get_ident()
            self._begin_outermost(module, args, frame)
        elif stack[-1].opaque or (internals.in_backward() and not stack[-1].recomputed):
            stack[-1].repeats += stack[-1].module is module
        else:
            self._begin_nested(module, args, frame, stack[-1])

    def after(self, module: Module, result: object) -> None:
        stack = self._stack
        if not stack or stack[-1].module is not module or self._thread != threading.get_ident():
            return
        if stack[-1].repeats:
            stack[-1].repeats -= 1
            return
        call = self._pop()
        if call.place is None:
            return
        outputs = list(tensors_in(result))
        if call.recomputed:
            self._finish_recomputed(call, outputs)
            return
        if call.id:
            self._finish(call, outputs)
        if stack:
            stack[-1].children += (call.first_node, internals.next_sequence_number())
            return
        self._summaries.end(call, outputs)
        self._step.origins.add(call.first_node, self._step.origin, call.place.model)
        self.output_nodes.update(
            internals.sequence_number(tensor.grad_fn) for _, tensor in outputs if tensor.grad_fn and tensor.numel() > 1
        )
        if call.lazy:
            self._step.record_weights(call.place.model)

    def _pop(self) -> Call:
        call = self._stack.pop()
        if self._operations is not None:
            self._operations.stop(call)
        return call

    def _current_call(self) -> int:
        return self._stack[-1].id if self._stack else 0

    def activation(self, tensor: torch.Tensor, batch_sizes: tuple[int, ...]) -> Fingerprints:
        """One module's output is the next one's input, and is read once."""
        version = internals.version(tensor)
        seen = self._seen.get(id(tensor))
        if seen is not None and seen[0]() is tensor and seen[1] == version:
            return seen[2]
        fingerprints = self._step.by_sample(tensor, Role.activation, batch_sizes)
        self._remember(tensor, fingerprints)
        return fingerprints

    def _remember(self, tensor: torch.Tensor, fingerprints: Fingerprints) -> None:
        version = internals.version(tensor)
        # A parameter can change with no new version, and torch.utils.swap_tensors refuses one with a weak reference.
        if fingerprints and version is not None and not isinstance(tensor, torch.nn.Parameter):
            self._seen[id(tensor)] = (weakref.ref(tensor), version, fingerprints)

    def _begin_outermost(self, module: Module, args: tuple[object, ...], frame: FrameType) -> None:
        step = self._step
        if internals.in_backward():
            self._begin_recomputed(module, args, frame)
            return
        inputs = input_tensors(unwrapped(module), args, internals.keyword_arguments(frame))
        if internals.in_gradient_transform() and not step.hides_training and torch.utils.data.get_worker_info() is None:
            step.hides_training = True
            self._session.emit(Kind.total, "hidden")
        # Reading a parametrized weight calls a module too.
        is_weight = isinstance(module, torch.nn.utils.parametrize.ParametrizationList)
        if is_weight or _is_not_training(inputs) or pipelines.infers_shapes(frame):
            self._stack.append(Call(module, frame, None, opaque=True))
            return
        place = step.models.place(module) or step.models.adopt(module)
        if place is None:
            self._note_loss_module(module)
            self._note_loss_targets(module, inputs)
            return

        gradients = torch.is_grad_enabled()
        if gradients:
            step.end_if_updated()
            step.saw_forward = True
        else:
            step.notice_update()
        self._session.flush_if_large()
        received: Tensors = []
        apart = False
        if sharding.is_distributed():
            received, apart = self._stages.enter(place, inputs, frame, step.micro_batch_open)
        if step.enter_micro_batch(None if place.path else place.model, apart):
            self._begin_micro_batch(inputs, received)
        if step.steering is not None:
            step.steering.begin_forward(inputs, gradients)
        step.use(place.model, gradients)
        loaders.record(self._session, step.detailed)
        if step.steering is not None and (fed := step.steering.batch(place, inputs)):
            self.fed_args = replace_inputs(unwrapped(module), args, internals.keyword_arguments(frame), fed)
            inputs = [(slot, fed.get(slot, tensor)) for slot, tensor in inputs]

        limit = _TRAINING_CALLS if gradients else _EVALUATION_CALLS
        opaque = not step.detailed or self._session.options.level == "step" or self._calls >= limit
        call = Call(module, frame, place, opaque or internals.is_compiled(module))
        self._stack.append(call)
        if step.detailed:
            step.generators.check_all("before")
            call.lazy = any(isinstance(each, torch.nn.modules.lazy.LazyModuleMixin) for _, each in walk(module))
            self._open(call, inputs)
        else:
            self._summaries.begin(call, inputs)
        if step.detailed or gradients:
            self._record_batch(call, place, inputs, received)
        if step.detailed:
            self._record_inputs(call, inputs)

    def _begin_micro_batch(self, inputs: Tensors, received: Tensors) -> None:
        shape = next((tensor.shape for _, tensor in (*received, *inputs) if _has_rows(tensor)), (0,))
        # A later stage can't tell [samples, tokens, width] from [tokens, samples, width].
        self._step.batch_sizes = tuple(dict.fromkeys(shape[: 2 if received and len(shape) == 3 else 1]))
        self._seen.clear()
        self._without_graph.clear()
        is_new_step = self._counted_step != self._session.recorder.step
        if is_new_step or len(self.output_nodes) + len(self.loss_targets) > _TRAINING_CALLS:
            self.output_nodes.clear()
            self.loss_targets.clear()
        if is_new_step:
            self._counted_step, self._calls = self._session.recorder.step, 0

    def _record_batch(self, call: Call, place: Place, inputs: Tensors, received: Tensors) -> None:
        step = self._step
        attributes = place.model.describe() if step.distributed else {}
        for slot, tensor in received:
            fingerprints = step.by_sample(tensor, Role.batch, step.batch_sizes)
            step.emit(Kind.batch, call.name, slot, {**attributes, "@received": True}, fingerprints, call.id)
        for slot, tensor in inputs:
            if any(tensor is each for _, each in received):
                continue
            seen = self._seen.get(id(tensor))
            if seen is not None and seen[0]() is tensor:
                continue  # an earlier call of this micro-batch took it or made it
            if tensor.grad_fn is not None or isinstance(tensor, torch.nn.Parameter):
                continue
            fingerprints = step.by_sample(tensor, Role.batch, step.batch_sizes)
            step.emit(Kind.batch, call.name, slot, attributes, fingerprints, call.id)
            # As a module's input it must not get a grid either.
            self._remember(tensor, fingerprints)

    def _begin_nested(self, module: Module, args: tuple[object, ...], frame: FrameType, parent: Call) -> None:
        if parent.recomputed:
            self._begin_recomputed(module, args, frame)
            return
        if parent.place is None:
            return
        step = self._step
        place = step.models.place(module) or step.models.adopt_child(module, parent.place.model)
        self._note_loss_module(module)
        if place is None or place[:2] == parent.place[:2]:  # built on the fly, or inside its wrapper
            parent.repeats += parent.module is module
            parent.opaque |= place is not None and internals.is_compiled(module)
            return
        if place.model not in step.used:
            step.use(place.model, torch.is_grad_enabled())
        call = Call(module, frame, place, internals.is_compiled(module))
        inputs = input_tensors(unwrapped(module), args, internals.keyword_arguments(frame))
        self._stack.append(call)
        step.generators.check("before")
        self._open(call, inputs)
        self._record_inputs(call, inputs)

    def _note_loss_module(self, module: Module) -> None:
        if self._step.detailed and _is_loss(module):
            self.loss_settings = {**scalars(vars(module)), "@class": type(module).__name__}
            self.loss_settings.pop("training", None)

    def _note_loss_targets(self, module: Module, inputs: Tensors) -> None:
        """A hand-written loss keeps no target for backward. If it is a module, its arguments show them."""
        step = self._step
        if step.saw_forward and _is_loss(module) and any(tensor.grad_fn is not None for _, tensor in inputs):
            origin = step.origins.of(tensor.grad_fn for _, tensor in inputs) or step.origin
            given = (
                step.by_sample(each, Role.batch, origin.batch_sizes) for _, each in inputs if not each.requires_grad
            )
            self.loss_targets[origin.micro_batch] = [(type(module).__name__, target) for target in given if target]

    def _open(self, call: Call, inputs: Tensors) -> None:
        self._calls += 1
        call.id = self._calls
        attributes = call.describe(inputs, len(self._stack) - 1)
        if self._step.distributed and call.place is not None:
            attributes = {**attributes, **call.place.model.describe()}
        self._session.emit(Kind.call, call.name, "", attributes, None, call.id)
        if not torch.is_grad_enabled():
            self._without_graph[call.name] = 0 if call.name in self._without_graph else call.id

    def _record_inputs(self, call: Call, inputs: Tensors) -> None:
        self._record_tensors(Kind.input, call, inputs)
        call.note_edges(inputs)
        if self._operations is not None:
            if self._operations.wants(call.name):
                self._operations.start(call)
            if internals.is_compiled(call.module):
                self._operations.note_compiled()

    def _record_tensors(self, kind: Kind, call: Call, tensors: Tensors) -> None:
        for slot, tensor in tensors:
            self._step.emit(kind, call.name, slot, None, self.activation(tensor, self._step.batch_sizes), call.id)

    def _finish(self, call: Call, outputs: Tensors) -> None:
        self._step.generators.check("inside")
        self._record_tensors(Kind.output, call, outputs)
        operators = graph.operators(self._listen(call, outputs), call.children)
        self._session.emit(Kind.finish, call.name, "", {"@operators": operators}, None, call.id)

    def _begin_recomputed(self, module: Module, args: tuple[object, ...], frame: FrameType) -> None:
        """Activation checkpointing runs a forward again. The reentrant kind builds its graph only now."""
        wanted = self._step.detailed and self._session.options.level != "step" and self.listening
        place = self._step.models.place(module) if wanted else None
        call = Call(module, frame, place, opaque=not wanted or internals.is_compiled(module))
        call.recomputed = True
        self._stack.append(call)
        if place is not None and unwrapped(module) is module:
            call.id = self._without_graph.pop(call.name, 0)
            call.note_edges(input_tensors(module, args, internals.keyword_arguments(frame)) if call.id else [])

    def _finish_recomputed(self, call: Call, outputs: Tensors) -> None:
        self._record_tensors(Kind.recomputed_output, call, outputs)
        if call.id:
            operators = graph.operators(self._listen(call, outputs))
            self._session.emit(Kind.finish, call.name, "", {"@operators": operators}, None, call.id)

    def _listen(self, call: Call, outputs: Tensors) -> list[internals.Node]:
        tracked = {id(tensor): (slot, tensor) for slot, tensor in reversed(outputs) if tensor.grad_fn is not None}
        if not tracked:
            return []
        origin = (call.name, call.id, self._session.recorder.step, self._step.batch_sizes)
        listener = functools.partial(guarded, self._session, self._record_gradient, origin)
        for slot, tensor in tracked.values():
            graph.hook_output(tensor, slot, call.first_node, functools.partial(listener, Kind.output_gradient))
        tensors = [tensor for _, tensor in tracked.values()]
        return graph.hook_inputs(
            tensors, call.inputs, call.first_node, functools.partial(listener, Kind.input_gradient)
        )

    def _record_gradient(
        self,
        origin: tuple[str, int, int, tuple[int, ...]],
        kind: Kind,
        slot: str,
        gradient: torch.Tensor,
        shape: torch.Size,
    ) -> None:
        name, call, step, batch_sizes = origin
        if not self.listening or step != self._session.recorder.step:
            return
        if not gradient.is_nested and gradient.shape != shape:
            with internals.unobserved():
                gradient = gradient.reshape(shape)
        self._step.emit(kind, name, slot, None, self.activation(gradient, batch_sizes), call)


def _is_not_training(inputs: Tensors) -> bool:
    """Graph capture, shape inference, a transform such as vmap, or preprocessing in a data loader's worker."""
    return (
        internals.is_tracing()
        or internals.in_gradient_transform()
        or torch.utils.data.get_worker_info() is not None
        or any(tensor.is_meta or internals.is_wrapped(tensor) for _, tensor in inputs)
    )


def _is_loss(module: Module) -> bool:
    return type(module).__name__.endswith(("Loss", "Criterion", "Entropy"))


def _has_rows(tensor: torch.Tensor) -> bool:
    return not tensor.is_nested and tensor.dim() > 0
