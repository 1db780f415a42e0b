"""Runs a case under a condition: python run_under.py CONDITION SCRIPT a|b SEED.

autocast    is on from a model's call until backward or the update, so it covers the forward pass and the loss
bfloat16    is the default dtype, of weights, buffers and inputs alike; and so for float16
+kernel     gives b other kernels; see kernel_change.py
+compiled   compiles each of b's models where it is first called, with Inductor and eager's random numbers
+late       lengthens the run, and keeps the script's `faulty` or `changed` false until the late step. A harmless
            change that can't begin late is there from step 0.
"""

import argparse
import contextlib
import runpy
import sys
from pathlib import Path
from unittest import mock

import batches
import kernel_change
import torch
import variant
from condition import ALL, LATE_RUN, LATE_STEP, Condition
from plain_record import PlainRecord
from script_traits import traits_of
from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook


class Loop:
    """Follows the script's training loop. A step begins at the first forward pass with gradients after an update."""

    def __init__(self, condition, is_b, record):
        self.condition, self.record = condition, record
        self.other_kernels, self.compiles = condition.kernel and is_b, condition.compiled and is_b
        self.step = 0  # Already the next one, once an update is made.
        self.updated = True
        self.nested = False
        self.autocast = None
        self.wrappers = {}

    def install(self):
        call, backward, grad = torch.nn.Module.__call__, torch.Tensor.backward, torch.autograd.grad

        def call_module(module, /, *arguments, **options):
            if self.nested:
                return self.record.output(module, call(module, *arguments, **options))
            # The compiler is to trace the script's code alone.
            inner = mock.patch.object(torch.nn.Module, "__call__", call if self.compiles else call_module)
            with self.forward_pass(module, [*arguments, *options.values()]), inner:
                return self.record.output(module, call(self.as_compiled(module), *arguments, **options))

        def differentiating(function):
            def differentiate(loss, *arguments, **options):
                if self.compiles and self.nested:  # The compiler is tracing the backward pass.
                    return function(loss, *arguments, **options)
                self.leave_autocast()
                self.record.loss(loss)
                with self.nesting():  # A checkpoint calls modules again.
                    return function(loss, *arguments, **options)

            return differentiate

        torch.nn.Module.__call__ = call_module
        torch.Tensor.backward, torch.autograd.grad = differentiating(backward), differentiating(grad)
        register_optimizer_step_pre_hook(self.before_update)
        register_optimizer_step_post_hook(self.after_update)

    def as_compiled(self, model):
        if not self.compiles or not any(True for _ in model.parameters()):
            return model
        options = {"fallback_random": True}
        # Compiling one of PyTorch's own containers in place leaves its layers eager.
        if type(model).__module__.startswith("torch.nn."):
            return self.wrappers.setdefault(model, torch.compile(model, options=options))
        if model._compiled_call_impl is None:
            model.compile(options=options)
        return model

    @contextlib.contextmanager
    def nesting(self):
        was_nested, self.nested = self.nested, True
        try:
            yield
        finally:
            self.nested = was_nested

    @contextlib.contextmanager
    def forward_pass(self, model, inputs):
        trains = torch.is_grad_enabled()
        if trains and self.updated:
            if self.condition.late and self.step == LATE_RUN:
                sys.exit(0)
            self.updated = False
            self.record.begin_step(self.step)
        if self.other_kernels:  # The first model that is called decides which.
            kernel_change.apply(model)
            self.other_kernels = False
        self.record.model(model, inputs)
        is_outermost = self.condition.precision == "autocast" and self.autocast is None
        if is_outermost:
            self.autocast = torch.autocast("cpu", torch.bfloat16)
            self.autocast.__enter__()
        with self.nesting():
            yield
        if is_outermost and not trains:
            self.leave_autocast()
        self.record.buffers(model)

    def leave_autocast(self):
        if self.autocast is not None:
            self.autocast.__exit__(None, None, None)
            self.autocast = None

    def before_update(self, optimizer, *_):
        self.leave_autocast()
        self.record.before_update(optimizer)

    def after_update(self, optimizer, *_):
        self.record.after_update(optimizer)
        self.step += not self.updated
        self.updated = True


class LateFlag:
    """Stands for `faulty` in both runs, and turns true in b."""

    def __init__(self, loop, is_b):
        self.loop, self.is_b = loop, is_b

    def __bool__(self):
        is_due = self.loop.step >= LATE_STEP
        self.loop.record.tested_late |= is_due
        return self.is_b and is_due


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("condition", choices=ALL, type=Condition.parse)
    parser.add_argument("script", type=Path)
    parser.add_argument("run", choices=["a", "b"])
    parser.add_argument("seed")
    parser.add_argument("--save", type=Path, metavar="FILE", help="write a hash of each step's tensors")
    parser.add_argument("--values", type=int, nargs="+", default=[], metavar="STEP", help="and these steps' tensors")
    options = parser.parse_args()
    condition, is_b = options.condition, options.run == "b"

    record = PlainRecord(options.values)
    loop = Loop(condition, is_b, record)
    loop.install()
    if condition.precision in ("bfloat16", "float16"):
        torch.set_default_dtype(getattr(torch, condition.precision))
    if condition.precision != "float32":
        kernel_change.speed_up_16_bits()
    if condition.late:
        batches.EXTRA_STEPS = LATE_RUN
        if traits_of(options.script).flag_is_in_loop:
            start = variant.start
            variant.start = lambda: (LateFlag(loop, is_b), start()[1])
    sys.argv = [str(options.script), options.run, options.seed]
    try:
        runpy.run_path(str(options.script), run_name="__main__")
    finally:
        if options.save:
            record.save(options.save)


if __name__ == "__main__":
    main()
