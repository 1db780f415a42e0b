"""The exception that ends a process, and for a lack of memory, what that was spent on."""

from __future__ import annotations

import gc
import sys
import time
import traceback

from .. import _core
from .._environment.facts import Value
from .._environment.numerics import FRAMEWORKS
from .journal import OWN_FOLDER, frame_text, shortened
from .vitals import memory

_LONGEST_MESSAGE = 1500


def describe(error: BaseException) -> dict[str, Value]:
    frames = (
        each for each in traceback.walk_tb(error.__traceback__) if not each[0].f_code.co_filename.startswith(OWN_FOLDER)
    )
    stack = [frame_text(frame.f_code.co_filename, line, frame.f_code.co_name) for frame, line in frames]
    facts: dict[str, Value] = {"@message": _message(error), "@stack": "\n".join(shortened(stack))}
    if (cause := error.__cause__ or (None if error.__suppress_context__ else error.__context__)) is not None:
        facts["@cause"] = f"{type(cause).__name__}: {_message(cause)}"
    for name in (*FRAMEWORKS, "torchao"):
        if isinstance(version := getattr(sys.modules.get(name), "__version__", None), str):
            facts[f"@{name}"] = str(version)
    return {**facts, **memory(), "@time_ns": time.time_ns()}


def _message(error: BaseException) -> str:
    try:
        text = str(error).strip()
    except Exception:
        return ""
    text = _core.scrubbed(text[: 20 * _LONGEST_MESSAGE].encode(errors="backslashreplace"), _arguments())
    half = _LONGEST_MESSAGE // 2
    return text if len(text) <= _LONGEST_MESSAGE else f"{text[:half]} ... {text[-half:]}"


def _arguments() -> list[bytes]:
    return [str(word).encode(errors="backslashreplace") for word in sys.argv]


def is_lack_of_memory(error: BaseException) -> bool:
    """Generous: `check` decides, and this only says whether to look for the optimizer."""
    message = _message(error).lower()
    return "memory" in type(error).__name__.lower() or "memory" in message or "alloc" in message


def state_copies() -> int | None:
    """How many tensors of a parameter's size the optimizer keeps. It may never have stepped, so it is looked for."""
    copies = None
    for each in gc.get_objects():
        kind = type(each)
        if not any(base.__name__ == "Optimizer" for base in kind.__mro__):
            continue
        defaults = vars(each).get("defaults")
        plain = kind.__name__ == "SGD" and not (isinstance(defaults, dict) and defaults.get("momentum"))
        copies = max(copies or 0, 2 if "Adam" in kind.__name__ or "Lamb" in kind.__name__ else 0 if plain else 1)
    return copies
