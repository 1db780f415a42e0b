"""MindSpore's numeric switches and its device."""

from __future__ import annotations

import contextlib
import functools

import mindspore

from ..._environment.facts import Value
from ..._environment.numerics import Setting

SETTINGS = (
    *(
        Setting(f"mindspore.{key}", functools.partial(mindspore.get_context, key))
        for key in ("mode", "device_target", "deterministic")
    ),
    Setting("mindspore.jit_level", lambda: mindspore.context.get_jit_config().get("jit_level") or None),
)


def device() -> dict[str, Value]:
    target = mindspore.get_context("device_target")
    with contextlib.suppress(Exception):
        if target != "CPU" and mindspore.hal.is_initialized(target):
            return {
                "gpu" if target == "GPU" else "npu": mindspore.hal.get_device_name(mindspore.get_context("device_id"))
            }
    return {}


def device_memory() -> dict[str, int]:
    target = mindspore.get_context("device_target")
    with contextlib.suppress(Exception):
        if target != "CPU" and mindspore.hal.is_initialized(target):
            runtime = mindspore.runtime
            return {
                "@device": runtime.memory_allocated(),
                "@device_peak": runtime.max_memory_allocated(),
                "@reserved": runtime.memory_reserved(),
            }
    return {}
