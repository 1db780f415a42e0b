"""PaddlePaddle's numeric switches and its device."""

from __future__ import annotations

import contextlib

import paddle

from ..._environment.facts import Value
from ..._environment.numerics import Setting

_FLAGS = (
    "cpu_deterministic",
    "cudnn_batchnorm_spatial_persistent",
    "cudnn_deterministic",
    "cudnn_exhaustive_search",
    "embedding_deterministic",
    "gemm_use_half_precision_compute_type",
    "paddle_num_threads",
    "use_accuracy_compatible_kernel",
    "use_mkldnn",
    "use_onednn",
)


def _flag(name: str) -> Setting:
    return Setting(
        f"paddle.{name}", lambda: paddle.get_flags(name)[name], lambda value: paddle.set_flags({name: value})
    )


# Which flags exist depends on the build, and asking for a missing one is slow.
SETTINGS = (
    Setting("paddle.default_dtype", paddle.get_default_dtype),
    *(setting for setting in (_flag(f"FLAGS_{name}") for name in _FLAGS) if setting.read() is not None),
)


def device() -> dict[str, Value]:
    kind = paddle.device.get_device().partition(":")[0]
    with contextlib.suppress(Exception):
        if kind == "gpu":
            card = paddle.device.cuda.get_device_properties()
            return {"gpu": card.name, "multiprocessors": card.multi_processor_count}
    return {} if kind == "cpu" else {"npu": kind}


def device_memory() -> dict[str, int]:
    if not paddle.device.get_device().startswith("gpu"):
        return {}
    cuda = paddle.device.cuda
    return {
        "@device": cuda.memory_allocated(),
        "@device_peak": cuda.max_memory_allocated(),
        "@reserved": cuda.memory_reserved(),
    }
