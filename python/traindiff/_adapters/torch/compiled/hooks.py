"""Where TorchDynamo calls us: as it traces a function, and around each run of the function's graph."""

from __future__ import annotations

import functools
import sys
from collections.abc import Mapping, Sequence
from types import CodeType, FrameType
from typing import Any, Callable

from ...._session import sessions
from ..framework import TORCH
from ..guard import attempt, notify
from ..interception import Function
from ..observer import Observer
from . import internals, optimizers, taps
from .internals import Translator, Variable
from .plan import Plan
from .taps import TAPS
from .tracing import Trace

# An attribute of each graph's builder. It is None if tracing did not go as expected, and that graph stays opaque.
_TRACE = "traindiff_trace"


def install(after_module: Function, before_optimizer: Function, after_optimizer: Function) -> None:
    """Those are the global hooks, which TorchDynamo traces and finds empty."""
    hooks = (after_module.__code__, before_optimizer.__code__, after_optimizer.__code__)
    version = tuple(int(part) for part in TORCH.version.split(".")[:2])
    internals.follow_tracing(version, functools.partial(_inlining, hooks), _compiling, _begin_following)


def _begin_following() -> None:
    taps.install()
    TORCH.follows_compiler = True


def _with_trace(output: Any, method: Callable[..., Any], *args: object) -> Any:
    if _TRACE not in vars(output):
        vars(output)[_TRACE] = Trace() if internals.is_for_running(output) else None
    if (trace := vars(output)[_TRACE]) is None:
        return None
    results: list[object] = []
    if not internals.has_fitted(lambda: results.append(method(trace, output, *args))):
        vars(output)[_TRACE] = None
    return next(iter(results), None)


def _inlining(hooks: Sequence[CodeType], original: Function) -> Function:
    after_module, before_optimizer, after_optimizer = hooks

    def note_hook(trace: Trace, output: Any, code: CodeType, args: Sequence[Variable]) -> None:
        if code is after_module and internals.runs_once(output):
            trace.note_result(output, args[0], args[2])
        elif code is after_optimizer:
            trace.optimizers.append(internals.source_of(args[0]))
        elif code is before_optimizer and optimizers.is_step(internals.root_code(output)):
            # The frame that is being traced runs next, and tracing its step will fill in the optimizer's state.
            notify(Observer, Observer.before_traced_update, internals.object_of(args[0]))

    def enter(trace: Trace, output: Any, args: Sequence[Variable], kwargs: Mapping[str, Variable]) -> bool:
        if runs_once := internals.runs_once(output):
            trace.enter(output, args, kwargs)
        return runs_once

    def inline(translator: Translator, function: Variable, args: Any, kwargs: Any, *more: Any, **options: Any) -> Any:
        code, output = internals.code_of(function), internals.output_of(translator)
        if code is not None and code.co_name == "forward":
            attempt(_with_trace, output, Trace.note_forward, function)
        if any(code is hook for hook in hooks):
            attempt(_with_trace, output, note_hook, code, args)
        has_entered = internals.calls_module(code) and attempt(_with_trace, output, enter, args, kwargs)
        try:
            return original(translator, function, args, kwargs, *more, **options)
        finally:
            if has_entered:
                attempt(_with_trace, output, Trace.leave)

    return inline


def _compiling(original: Function) -> Function:
    def call_user_compiler(output: Any, module: Any, *args: object, **kwargs: object) -> object:
        is_in_optimizer = optimizers.running_step(sys._getframe()) is not None
        is_in_optimizer |= optimizers.is_step(internals.root_code(output))
        plan = attempt(_with_trace, output, Trace.finish, module, is_in_optimizer)
        vars(output)[_TRACE] = None
        compiled = original(output, module, *args, **kwargs)
        if plan is None:
            return compiled
        if compiled is module or getattr(compiled, "__self__", None) is module:
            attempt(taps.insert_at_takes, module)
            compiled = internals.forward_of(module)
        return _recorded(plan, compiled)

    return call_user_compiler


def _recorded(plan: Plan, compiled: Function) -> Function:
    def run_graph(*args: object) -> object:
        if not sessions:
            return compiled(*args)
        # A checkpoint runs a forward graph again inside a backward one.
        outer = (TAPS.wanted, TAPS.receive)
        TAPS.wanted = frozenset()
        run, results = None, None
        try:
            run = notify(Observer, Observer.before_graph, plan, args, _caller(plan))
            results = compiled(*args)
            return results
        finally:
            TAPS.wanted, TAPS.receive = outer
            if run is not None:
                notify(Observer, Observer.after_graph, run, results)

    return run_graph


def _caller(plan: Plan) -> FrameType | None:
    frame: FrameType | None = sys._getframe(2)
    while frame is not None and (frame.f_code.co_filename, frame.f_code.co_name) != plan.frame:
        frame = frame.f_back
    return frame
