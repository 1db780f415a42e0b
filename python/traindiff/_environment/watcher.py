"""Writes the process's facts down at the first step, and afterwards those that change."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Mapping
from typing import Callable

from .. import _core
from . import experiment, imports, packages, source
from .facts import Fact, Facts, Value, plain
from .numerics import all_settings, framework_modules


class Watcher:
    def __init__(self, emit: Callable[[str, str, Fact], object]) -> None:
        self._emit = emit
        self._written: dict[str, Facts] = {}
        self._settings: Mapping[str, Value] = {}
        self._variables: Mapping[str, Value] = {}
        self._library_changes = -1
        self._modules = 0
        self._code: Facts = {}

    def begin_step(self) -> None:
        if not self._written:
            self._update("source", plain(source.origin()))
            experiment.report_variables()
        experiment.hold_settings()
        settings = {setting.name: value for setting in all_settings() if (value := setting.read()) is not None}
        if settings != self._settings:
            self._settings = settings
            self._update("setting", imports.with_mode_change(plain(settings)))
        if (variables := _core.variables()) != self._variables:
            self._variables = variables
            self._update("variable", plain(variables))
        self.note_loads()

    def note_loads(self) -> None:
        """Also at the end of a step, since libraries are loaded when their first function is called."""
        changes = _core.library_changes()
        if changes != self._library_changes:
            self._library_changes = changes
            libraries = imports.with_importers(_core.libraries())
            self._update("library", libraries)
            self._update("import", imports.of_libraries(libraries))
            self._update("hardware", plain(_hardware(libraries)))
        if len(sys.modules) != self._modules:
            self._update("package", packages.installed())
            self._modules = len(sys.modules)

    def note_classes(self, modules: Iterable[tuple[str, object]]) -> None:
        """One module of each class, with the class's name."""
        self._code = {**self._code, **{name: source.of_class(each) for name, each in modules}}
        self._update("code", self._code)

    def _update(self, section: str, facts: Facts) -> None:
        written = self._written.get(section, {})
        for key, fact in facts.items():
            if written.get(key) != fact:
                self._emit(section, key, fact)
        for key in written.keys() - facts.keys():
            self._emit(section, key, {})
        self._written[section] = facts


def _hardware(libraries: Facts) -> dict[str, Value]:
    facts = _core.processor()
    for module in framework_modules():
        facts.update(module.device())
    for library in libraries.values() if "gpu" in facts else ():
        if library.get("@name") == "libcuda" and "@version" in library:
            facts["driver"] = library["@version"]
    if "npu" in facts:
        lines = source.read_text("/usr/local/Ascend/driver/version.info").splitlines()
        facts.update(("driver", line.partition("=")[2]) for line in lines if line.startswith("Version="))
    return facts
