"""Turns torch.compile off, and switches its back end and options for a run of `investigate` or `bisect`.

TRAINDIFF_COMPILER names a private folder. Its file `plan` has the switches to make, and `found` gets the ones that this
program has. Each is a line of a kind, a name and a value, between tabs. src/launch/compiler_plan.cc is the other side.

Every way to compile, be it a call, a decorator or `Module.compile`, ends in the one function that is wrapped here.
"""

from __future__ import annotations

import ast
import contextlib
import functools
import os
import sys
from types import FrameType
from typing import Any

import torch

from ..._environment import experiment
from ..._health.journal import OWN_FOLDER
from ..._imports import after_import
from ..._session import Session, sessions
from . import internals
from .guard import attempt
from .interception import Function, edit_arguments, wrap

_Arguments = dict[str, Any]

# Each does all that the one before it does, and more. Of any other back end it is only known that it follows the first.
_STAGES = ("eager", "aot_eager", "aot_eager_decomp_partition", "inductor")
# `torch.cond` and `flex_attention` compile themselves, which is how they find the tensors that their functions use.
_NEED_COMPILING = tuple(
    os.path.join(os.path.dirname(torch.__file__), part)
    for part in ("_higher_order_ops", os.path.join("nn", "attention"))
)
_DECOMPOSITIONS = "torch._inductor.decomposition"
_INDUCTOR_CONFIG = "torch._inductor.config"

_found: dict[str, bool] = {}  # each line, and whether it is written
_has_compiled = False
_off: list[Session] = []  # the recordings for which nothing is compiled
_has_warned = False


def begin(session: Session) -> None:
    if session.options.level == "op" or _planned("off") or experiment.turns_off("compile"):
        _turn_off(session)
    if _folder() or _off:
        _install()


def _folder() -> str:
    return os.environ.get("TRAINDIFF_COMPILER", "")


@functools.cache
def _plan() -> list[list[str]]:
    # A process in a container may have the variable, and not the folder.
    with contextlib.suppress(OSError), open(os.path.join(_folder() or os.devnull, "plan"), encoding="utf-8") as file:
        return [line.rstrip("\n").split("\t") for line in file]
    return []


def _planned(kind: str) -> dict[str, str]:
    return {name: value for each, name, value in _plan() if each == kind}


def _note(kind: str, name: str, value: object = "") -> None:
    """A text or an object could be private, and is left out."""
    line = f"{kind}\t{name}\t{value if value is None or type(value) in (bool, int, float) else ''}\n"
    _found.setdefault(line, False)
    _write_found()


def _write_found() -> None:
    """Not until something is compiled: libraries decorate functions that a program may never call."""
    new = [line for line, is_written in _found.items() if not is_written]
    if new and _has_compiled:
        _found.update(dict.fromkeys(new, True))
        with contextlib.suppress(OSError), open(os.path.join(_folder(), "found"), "a", encoding="utf-8") as file:
            file.write("".join(new))


@functools.cache
def _install() -> None:
    edit_arguments(torch, "compile", _switch)
    wrap(torch, "compile", _sparing_pytorch)
    if hasattr(torch.compiler, "set_stance"):
        edit_arguments(torch.compiler, "set_stance", _stay_off)
    if _planned("decomposition") or _STAGES[2] in _planned("backend"):
        _watch_decompositions()


# Off


def _turn_off(session: Session) -> None:
    """Unlike `disable=True`, this leaves a script its `_orig_mod`, and also holds for what was compiled earlier."""

    def enter() -> None:
        if session in _off:
            session.undo.enter_context(_stance("force_eager"))

    _off.append(session)
    session.undo.callback(_off.remove, session)
    if getattr(sys.modules.get("torch._dynamo.eval_frame"), "cached_backends", None):
        _warn_of_operators()
    after_import("torch._dynamo", lambda: attempt(enter))


def _stance(stance: str) -> Any:
    dynamo: Any = sys.modules["torch._dynamo"]
    if hasattr(dynamo, "set_stance"):
        return dynamo.set_stance(stance)
    return dynamo.config.patch(disable=stance == "force_eager")


def _stay_off(arguments: _Arguments) -> None:
    if _off:
        arguments.update(stance="force_eager", force_backend=None)


def _warn_of_operators() -> None:
    global _has_warned
    if not _has_warned and any(session.options.level == "op" for session in sessions):
        _has_warned = True
        sys.stderr.write(
            "traindiff: at --level op compiled code runs uncompiled, so its bits may change. "
            "`traindiff investigate` finds a fault that shows only when it is compiled.\n"
        )


def _is_called_by_pytorch() -> bool:
    frame: FrameType | None = sys._getframe()
    while frame is not None and frame.f_code.co_filename.startswith((OWN_FOLDER, torch.__file__)):
        frame = frame.f_back
    return frame is not None and frame.f_code.co_filename.startswith(_NEED_COMPILING)


def _sparing_pytorch(original: Function) -> Function:
    def wrapper(*args: object, **kwargs: object) -> object:
        compiled = original(*args, **kwargs)
        if internals.is_compiling() or not _off or not attempt(_is_called_by_pytorch):
            return compiled

        def still_compiled(*inputs: object, **options: object) -> object:
            with _stance("default"):
                return compiled(*inputs, **options)

        return still_compiled

    return wrapper


# Back ends and options


def _switch(arguments: _Arguments) -> None:
    # A decorator comes here again with its function.
    if arguments["model"] is None or arguments["disable"] or _is_called_by_pytorch():
        return
    if experiment.is_trial():
        experiment.is_off("compile")
    if _off:
        _warn_of_operators()
    elif _folder():
        backend = _name_of(arguments["backend"])
        _note_arguments(backend, arguments)
        _apply_plan(backend, arguments)


def _name_of(backend: object) -> str:
    """That of one of PyTorch's stages, or else an empty one."""
    if backend is None:
        from torch._dynamo.backends import registry

        backend = getattr(registry, "get_default_backend", lambda: "inductor")()
    return backend if type(backend) is str and backend in _STAGES else ""


def _note_arguments(backend: str, arguments: _Arguments) -> None:
    _await_compiling()
    _note("backend", backend)
    _note("dynamic", "dynamic", arguments["dynamic"])
    if backend == "inductor":
        if arguments["mode"] not in (None, "default"):
            _note("mode", arguments["mode"])
        for name, value in (arguments["options"] or {}).items():
            _note("option", name, value)
    elif backend == _STAGES[2]:
        _watch_decompositions()


def _await_compiling() -> None:
    """At each call of torch.compile, since `torch.compiler.reset` forgets the callbacks."""
    import torch._dynamo

    if not hasattr(torch._dynamo, "on_compile_start"):
        _begin_compiling()
    elif not _has_compiled:
        torch._dynamo.on_compile_start(lambda *_: attempt(_begin_compiling))


def _begin_compiling() -> None:
    """A script may change Inductor's configuration until now. Later, Inductor's own changes could show in it."""
    global _has_compiled
    if not _has_compiled:
        _has_compiled = True
        _note_config()
        _write_found()


def _note_config() -> None:
    """Older releases keep no entries, and so give nothing."""
    config: Any = sys.modules.get(_INDUCTOR_CONFIG)
    for name, entry in list(getattr(config, "_config", {}).items()):
        if hasattr(entry, "default") and not getattr(entry, "alias", None) and not config._is_default(name):
            value = getattr(config, name)
            if type(value) is not type(entry.default) or value != entry.default:
                _note("config", name, value)


def _apply_plan(backend: str, arguments: _Arguments) -> None:
    if _planned("dynamic"):
        arguments["dynamic"] = False
    for earlier in _planned("backend"):
        if earlier in (_STAGES[: _STAGES.index(backend)] if backend else _STAGES[:1]):
            arguments.update(backend=earlier, mode=None, options=None)
            return
    if backend != "inductor":
        return
    if arguments["mode"] in _planned("mode"):
        arguments["mode"] = None
    if _plan():
        arguments.update(options=_options(arguments), mode=None)


def _options(arguments: _Arguments) -> dict[str, object]:
    """Options hold when the code is compiled, whatever the script does to the global ones until then."""
    from torch._inductor import config, list_mode_options

    own = (
        list_mode_options(arguments["mode"], arguments["dynamic"]) if arguments["mode"] else arguments["options"] or {}
    )
    entries: Any = getattr(config, "_config", {})
    return {
        **{name: entries[name].default for name in _planned("config")},
        **{name: value for name, value in own.items() if name not in _planned("option")},
        **_settings(),
        # No decomposition, pattern or operator's backward is in a graph's key. So a switched run must neither be given
        # an earlier graph, nor leave its own. This turns AOTAutograd's cache off too.
        "fx_graph_cache": False,
    }


def _settings() -> dict[str, object]:
    """Those that this release has."""
    config = sys.modules[_INDUCTOR_CONFIG]
    return {name: ast.literal_eval(value) for name, value in _planned("setting").items() if hasattr(config, name)}


# Decompositions


@functools.cache
def _watch_decompositions() -> None:
    after_import(
        _DECOMPOSITIONS, lambda: attempt(wrap, sys.modules[_DECOMPOSITIONS], "select_decomp_table", _selecting)
    )


def _selecting(select: Function) -> Function:
    left_out = _planned("decomposition")

    def wrapper() -> object:
        with sys.modules[_INDUCTOR_CONFIG].patch(_settings()):
            table = select()
        for each in (table, sys.modules[_DECOMPOSITIONS].decompositions):
            for operator in [operator for operator in each if str(operator) in left_out]:
                del each[operator]
        return table if left_out else {operator: _noting(operator, function) for operator, function in table.items()}

    return wrapper


def _noting(operator: object, decompose: Function) -> Function:
    def wrapper(*args: object, **kwargs: object) -> object:
        result = decompose(*args, **kwargs)
        if result is not NotImplemented:
            is_own = not str(getattr(decompose, "__module__", "torch.")).startswith("torch.")
            _note("decomposition", str(operator), is_own)
        return result

    return wrapper
