"""The installed Python packages, from the names of their metadata folders. importlib.metadata would open them all."""

from __future__ import annotations

import functools
import os
import platform
import re
import sys
from typing import NamedTuple

from .facts import Facts
from .source import read_text

_METADATA = re.compile(r"([^-]+)-([^-]+)(?:-py.*)?\.(?:dist|egg)-info")


class _Package(NamedTuple):
    name: str
    version: str
    modules: frozenset[str]


def installed() -> Facts:
    facts: Facts = {"python": {"@value": platform.python_version(), "@modules": ""}}
    for folder in sys.path:
        for name, version, modules in _packages_in(folder) if isinstance(folder, str) else ():
            imported = sorted(modules & sys.modules.keys())
            facts.setdefault(name, {"@value": version, **({"@modules": " ".join(imported)} if imported else {})})
    return facts


@functools.cache
def _packages_in(folder: str) -> list[_Package]:
    try:
        entries = sorted(os.listdir(folder or "."))
    except (OSError, ValueError):
        return []
    found = []
    for match in filter(None, map(_METADATA.fullmatch, entries)):
        name = re.sub(r"[_.]+", "-", match[1]).lower()
        modules = read_text(os.path.join(folder, match[0], "top_level.txt")).split() or _modules_listed(
            folder, match[0]
        )
        found.append(_Package(name, match[2], frozenset(modules)))
    return found


def _modules_listed(folder: str, metadata: str) -> list[str]:
    return re.findall(r"^(\w+)(?:/__init__)?\.py,", read_text(os.path.join(folder, metadata, "RECORD")), re.MULTILINE)
