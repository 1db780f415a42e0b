"""Notes which features a program uses, and turns them off for a trial of `bisect`. `compiler` has torch.compile."""

from __future__ import annotations

from typing import Any

import torch
from torch.utils import data

from ..._environment.experiment import is_off
from ..._introspection import is_a
from . import internals
from .interception import edit_arguments

_Arguments = dict[str, Any]


def install() -> None:
    edit_arguments(torch.autocast, "__init__", _mixed_precision)
    edit_arguments(internals.scaler_class(), "__init__", _mixed_precision)
    edit_arguments(data.DataLoader, "__init__", _loading)
    edit_arguments(data.DistributedSampler, "__init__", _shuffling)


def _mixed_precision(arguments: _Arguments) -> None:
    if arguments["enabled"] and is_off("amp"):
        arguments["enabled"] = False


def _shuffling(arguments: _Arguments) -> None:
    if arguments["shuffle"] and is_off("shuffle"):
        arguments["shuffle"] = False


def _loading(arguments: _Arguments) -> None:
    _shuffling(arguments)
    if is_a(arguments["sampler"], data.RandomSampler) and is_off("shuffle"):
        arguments["sampler"] = data.SequentialSampler(arguments["sampler"].data_source)
    if arguments["num_workers"] and is_off("workers"):
        arguments.update(
            num_workers=0, timeout=0, prefetch_factor=None, persistent_workers=False, multiprocessing_context=None
        )
