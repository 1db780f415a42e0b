"""The start-up hook. `traindiff record` puts this folder first on PYTHONPATH, so each Python under it runs this file.

It waits until the user's code has imported a framework, and then attaches the recorder. It imports no framework itself,
since the order of imports changes results, and nothing else that Python has not loaded already. It must work on
Python 3.7, and where traindiff is not installed.

It tells `record` how far this process got, which explains an empty recording: "started", then "attached", "missing"
or "failed".
"""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

_waiting_for = {"torch", "mindspore", "paddle"}


def _report(kind: str, detail: str) -> None:
    """traindiff._status.report, for a Python that can't or needn't import it."""
    path, _, inode = os.environ.get("TRAINDIFF_STATUS", "").rpartition(":")
    line = f"{kind} {detail}".replace("\n", " ").encode(errors="backslashreplace")[:2000]
    try:
        if os.stat(path).st_ino == int(inode):
            pipe = os.open(path, os.O_RDWR | os.O_NONBLOCK)
            try:
                os.write(pipe, line + b"\n")
            finally:
                os.close(pipe)
    except (OSError, ValueError):
        pass


def _attach(framework: str) -> None:
    if framework not in _waiting_for:
        return
    _waiting_for.remove(framework)
    try:
        from traindiff._startup import attach

        attach(framework)
    except Exception as error:
        # A clone named traindiff in the working folder imports as an empty package.
        if isinstance(error, ModuleNotFoundError) and error.name in ("traindiff", "traindiff._startup"):
            _report("missing", sys.executable)
        else:
            _report("failed", f"{sys.executable} could not load traindiff: {error!r}")
    else:
        _report("attached", framework)


class _AttachingLoader:
    """Stands in for a framework's loader until the import starts, so that merely finding it attaches nothing."""

    def __init__(self, spec: ModuleSpec) -> None:
        self._spec = spec
        self._loader: Any = spec.loader

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_loader"), name)

    def exec_module(self, module: ModuleType) -> None:
        self._spec.loader = module.__loader__ = self._loader
        self._loader.exec_module(module)
        _attach(self._spec.name)


class _FrameworkFinder:
    """Stays on sys.meta_path for good: taking it off would make an import in another thread skip a finder."""

    # Another tool's finder may ask all the others in turn, as this one does.
    _searching = False

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name not in _waiting_for or self._searching:
            return None
        self._searching = True
        try:
            specs = (finder.find_spec(name, path, target) for finder in sys.meta_path if hasattr(finder, "find_spec"))
            spec = next(filter(None, specs), None)
        finally:
            self._searching = False
        if spec is not None and hasattr(spec.loader, "exec_module"):
            spec.loader = _AttachingLoader(spec)  # type: ignore[assignment]
        return spec


def _run_hidden_sitecustomize() -> None:
    """Runs the one that Python would have run. Its errors pass through, so that Python reports them as usual."""
    folder = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != folder]
    this = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ModuleNotFoundError as error:
        if error.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, this)


def _watch_imports() -> None:
    _report("started", sys.executable)
    sys.meta_path.insert(0, _FrameworkFinder())
    for framework in _waiting_for.intersection(sys.modules):
        _attach(framework)


try:
    _run_hidden_sitecustomize()
finally:
    if os.environ.get("TRAINDIFF_RECORD"):
        _watch_imports()
