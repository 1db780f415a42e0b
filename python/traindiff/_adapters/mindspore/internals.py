"""Every private name of MindSpore that the adapter needs."""

from __future__ import annotations

import sys
from typing import Any, Callable

import mindspore
from mindspore.common import api
from mindspore.dataset.engine.iterators import Iterator
from mindspore.ops.composite import base as differentiation

from ..names import Module, Tensor

# Every eager gradient, whichever API asked for it, calls the first and then the second.
FORWARD = (differentiation, "_pynative_forward_run")
BACKWARD = (differentiation, "_pynative_func_grad_backward")
DATASET_ITERATOR = Iterator
JIT = (api._JitExecutor, "__call__")

# A batch is at most a few casts and normalisations away from the gradient function's arguments.
_DATA_NODES = 64


def decorate_other_captures(decorate: Callable[[Any], Any]) -> None:
    """Replaces the decorators behind jit's modes "bytecode" and "trace"."""
    if hasattr(api, "PIJitCaptureContext") and hasattr(api, "_jit_trace"):
        api.PIJitCaptureContext.__call__ = decorate(api.PIJitCaptureContext.__call__)
        for_settings = api._jit_trace
        api._jit_trace = lambda *settings: decorate(for_settings(*settings))


def records_gradients() -> bool:
    return bool(api._pynative_executor.requires_grad())


def allows_gradients() -> bool:
    return bool(api._pynative_executor.enable_grad())


def no_grad() -> Any:
    return api._no_grad()


def is_tracing() -> bool:
    return bool(api.jit_context())


def in_graph_mode() -> bool:
    context = mindspore.context
    return bool(context._get_mode() == context.GRAPH_MODE)


def is_jit(function: object) -> bool:
    return hasattr(function, "__wrapped_by_jit__")


def automatic_dtype(cell: Module) -> object:
    """The type that amp's level "auto" computes in, for this cell or around it; else None."""
    strategy = vars(cell).get("amp_strategy") or api.get_curr_amp_strategy()
    return None if strategy is None else strategy.get_amp_dtype()


def children(cell: Module) -> dict[str, Module]:
    return vars(cell).get("_cells", {})  # type: ignore[no-any-return]


def parameters(cell: Module) -> dict[str, Tensor]:
    return vars(cell).get("_params", {})  # type: ignore[no-any-return]


def buffers(cell: Module) -> dict[str, Tensor]:
    return vars(cell).get("_buffers", {})  # type: ignore[no-any-return]


def takes_gradient(tensor: Tensor) -> bool:
    return bool(tensor._requires_grad) and not tensor._is_leaf


def comes_from_arguments(tensor: Tensor) -> bool:
    """A gradient function's arguments are in the autograd graph too, as leaves that are named `input_N`."""
    pending = [tensor._grad_node]
    for _ in range(_DATA_NODES):
        if not pending:
            return True
        node = pending.pop()
        if node is not None and node.is_leaf() and not node.name().startswith("input_"):
            return False
        pending += [] if node is None else [following for following, _ in node.next_functions]
    return False


def dropout_operators() -> list[type]:
    generated = sys.modules["mindspore.ops.auto_generate.gen_ops_prim"]
    return [generated.Dropout, generated.DropoutExt]


def parameter_tuples(cell: Module) -> dict[str, object]:
    return vars(cell).get("_params_list", {})  # type: ignore[no-any-return]
