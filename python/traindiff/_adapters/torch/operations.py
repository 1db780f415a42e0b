"""Level `op`: the result of each operator, with the user's line and the operators that its inputs came from."""

from __future__ import annotations

import os
import sys
from types import FrameType
from typing import Any, Callable

import torch

from ... import _core
from ..._core import Kind, Role
from ..._session import Value
from ..arguments import tensors_in
from . import internals
from .framework import TORCH
from .guard import guarded
from .step import Step

# Frames in these folders are not the user's.
_LIBRARIES = (os.path.dirname(torch.__file__) + os.sep, os.path.dirname(os.path.dirname(__file__)) + os.sep)

# A whole model's unrolled loops could otherwise fill the disk. `--only` gets to what lies beyond.
_MOST_IN_A_STEP = 50_000

_Address = tuple[object, ...]


class Operations:
    def __init__(self, step: Step, current_call: Callable[[], int]) -> None:
        self._step = step
        self._current_call = current_call
        self._mode = internals.watch_operators(self._run)
        self._makers: dict[_Address, int] = {}  # the number of the operator that made a view, or last wrote a storage
        self._counted = (-1, 0)  # a step, and its operators so far
        self.scope: object = None  # the call that is being watched

    def wants(self, name: str) -> bool:
        only = self._step.session.options.only
        if self.scope is not None:
            return False
        # Reports know a withheld name only by its digest, and print that for `--only`.
        return not only or name == only or ("***" in only and _core.stored_name(name) == only)

    def start(self, scope: object) -> None:
        self.scope = scope
        self._makers.clear()
        self._mode.__enter__()

    def stop(self, scope: object) -> None:
        if self.scope is scope:
            self.scope = None
            self._mode.__exit__(None, None, None)

    def _run(self, operator: Any, args: tuple[object, ...], kwargs: dict[str, object]) -> object:
        result = operator(*args, **kwargs)
        if not internals.in_backward():
            guarded(self._step.session, self._record, operator, args, kwargs, result)
        return result

    def _record(self, operator: Any, args: tuple[object, ...], kwargs: dict[str, object], result: object) -> None:
        step = self._step
        index = step.session.recorder.step
        number = self._counted[1] + 1 if self._counted[0] == index else 1
        self._counted = (index, number)
        name = str(getattr(operator, "overloadpacket", operator)).removeprefix("aten.")
        # Memory that is not yet filled holds anything.
        if number > _MOST_IN_A_STEP or "empty" in name:
            return
        inputs = [tensor for _, tensor in tensors_in(TORCH, (args, kwargs))]
        makers = {self._makers.get(address) for tensor in inputs for address in _addresses(tensor)}
        attributes: dict[str, Value] = {
            "@number": number,
            "@inputs": " ".join(map(str, sorted(maker for maker in makers if maker is not None))),
            "@arguments": ", ".join([*filter(None, map(_shown, args)), *_shown_keywords(kwargs)]),
            "@source": _users_line(),
        }
        is_view = getattr(operator, "is_view", False) or name == "_unsafe_view"
        if is_view:
            attributes["@view"] = True
        for slot, tensor in tensors_in(TORCH, result):
            self._makers.update(dict.fromkeys(_addresses(tensor)[: 1 if is_view else 2], number))
            fingerprint = step.fingerprinter.take(tensor, Role.activation, step.batch_sizes[0])
            if fingerprint is not None:
                step.session.emit(Kind.operation, name, slot, attributes, fingerprint, self._current_call())


def _addresses(tensor: torch.Tensor) -> list[_Address]:
    """The view, and its storage. Python's objects for one tensor come and go between operators, so ids won't do."""
    if type(tensor) not in (torch.Tensor, torch.nn.Parameter) or tensor.layout is not torch.strided or tensor.is_nested:
        return []
    if internals.is_wrapped(tensor):
        return []
    return [(tensor.data_ptr(), tensor.shape, tensor.stride()), (tensor.untyped_storage().data_ptr(),)]


def _shown(value: object) -> str:
    if isinstance(value, (bool, int, float, str, torch.dtype)):
        return str(value).removeprefix("torch.")[:24]
    if isinstance(value, (list, tuple)) and 0 < len(value) <= 8 and all(isinstance(item, int) for item in value):
        return str(list(value))
    return ""


def _shown_keywords(kwargs: dict[str, object]) -> list[str]:
    return [f"{key}={shown}" for key, value in kwargs.items() if key != "pin_memory" and (shown := _shown(value))]


def _users_line() -> str:
    """Only the file's name: its folders can name the user or the project."""
    frame: FrameType | None = sys._getframe()
    while frame is not None and frame.f_code.co_filename.startswith(_LIBRARIES):
        frame = frame.f_back
    return "" if frame is None else f"{os.path.basename(frame.f_code.co_filename)}:{frame.f_lineno}"
