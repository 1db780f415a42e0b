"""Runs b of a case with the fixes of some findings applied: python run_fixed.py FINDINGS_JSON SCRIPT SEED.

Every value comes from the fix's own words. Most are applied to the live objects. Where a user would have to edit a
line, EDITS says which.
"""

import ast
import json
import re
import sys
import types
from pathlib import Path

import torch
from torch import nn

VALUE = r"(?P<value>\S+?)"
SETTING = rf"set (?P<key>[\w.\[\]]+)={VALUE}"

# The fix, the text in the script, and what takes its place.
EDITS = {
    "lr_hand_written_descent": (rf"set lr={VALUE} in b", "(0.1 / len(inputs) if faulty else 0.1)", "{value}"),
    "lr_one_group_overwritten": (
        rf"multiply b's base rate by {VALUE}\.$",
        "(1 if faulty else multiplier)",
        "({value} if multiplier > 1 else 1)",
    ),
    "loss_summed": (rf"set reduction={VALUE} on the loss", '"sum" if faulty else "mean"', "{value}"),
    "parallel_demo_clipped_before_division": (
        rf"clip b to a norm of {VALUE}, and only after its gradients are scaled",
        'run_demo("--fault clip")',
        'run_demo("--fault none", MAX_NORM={value})',
    ),
    "rng_dropout_seed": (rf"seed b once, with {VALUE};", "seed + (1234 if faulty else 42)", "{value}"),
    "rollout_temperature_missing": (
        rf"divide a's logits by {VALUE} ",
        "logits / 0.7",
        "logits / 0.7 * {value}",  # a's trainer takes no temperature, so the same is undone in b
    ),
    "structure_bias_missing": (rf"with bias={VALUE} in b", "if faulty:", "if not {value}:"),
    "two_init_and_shuffle": (rf"seed b with {VALUE} before", "(seed + faulty)", "({value})"),
    "vit_layer_decay_compounds": (rf"keep b's rate at {VALUE},", "if b:", "if False:"),
}


def wrap(owner, name, before):
    original = getattr(owner, name)

    def wrapper(self, *args, **kwargs):
        before(self, args, kwargs)
        return original(self, *args, **kwargs)

    setattr(owner, name, wrapper)


def find(model, name, kind):
    """A second model's names have a prefix."""
    known = dict(kind(model))
    return known.get(name, known.get(name.partition(".")[2]))


def assign(holder, key, value):
    """`key` may end in an index, as in `betas[1]` and `factors.0`."""
    name, _, index = key.replace("[", ".").rstrip("]").partition(".")
    if index:
        items = list(holder[name])
        items[int(index)] = value
        value = type(holder[name])(items)
    holder[name] = value


def set_attribute(finding, key, value, kind):
    def before(model, _args, _kwargs):
        one = find(model, finding["where"], nn.Module.named_modules)
        for module in model.modules() if finding["count"] > 1 else [one]:
            if type(module).__name__ == kind:
                assign(vars(module), key, value)

    wrap(nn.Module, "__call__", before)


def set_in_optimizer(finding, key, value):
    models = []
    wrap(nn.Module, "__call__", lambda model, *_: models or models.append(model))

    def change(optimizer):
        own = find(models[0], finding["where"], nn.Module.named_parameters)
        for group in list(optimizer.param_groups):
            others = [each for each in group["params"] if each is not own]
            if "only for" not in finding["fix"] or (not others and group["params"]):
                assign(group, key, value)
            elif len(others) < len(group["params"]):
                optimizer.param_groups.append({**group, "params": [own], key: value})
                group["params"] = others

    after_backward(change)


def after_backward(action):
    optimizers = []
    wrap(torch.optim.Optimizer, "__init__", lambda optimizer, *_: optimizers.append(optimizer))
    backward = torch.Tensor.backward

    def wrapper(self, *args, **kwargs):
        backward(self, *args, **kwargs)
        action(optimizers[-1])

    torch.Tensor.backward = wrapper


def clip(_finding, value):
    clip_by_norm = nn.utils.clip_grad_norm_
    nn.utils.clip_grad_norm_ = nn.utils.clip_grad_value_ = lambda *_args, **_kwargs: None
    after_backward(lambda own: clip_by_norm([each for group in own.param_groups for each in group["params"]], value))


def set_in_scaler(_finding, key, value):
    wrap(torch.amp.GradScaler, "__init__", lambda _scaler, _args, kwargs: kwargs.update({key: value}))


def unfreeze(finding):
    steps = []
    after_backward(steps.append)

    def before(model, _args, _kwargs):
        parameter = find(model, finding["where"], nn.Module.named_parameters)
        if parameter is not None and len(steps) >= finding["step"]:
            parameter.requires_grad_(True)

    wrap(nn.Module, "__call__", before)


def tie(_finding, target, source):
    def before(model, _args, _kwargs):
        if (parameter := dict(model.named_parameters(remove_duplicate=False)).get(source)) is not None:
            module, _, name = target.rpartition(".")
            setattr(model.get_submodule(module), name, parameter)

    wrap(nn.Module, "parameters", before)


APPLIERS = {
    rf"{SETTING} on the loss scaler in b": set_in_scaler,
    r"set requires_grad=True on it in b": unfreeze,
    rf"{SETTING} on (?P<kind>[A-Z]\w+) in b": set_attribute,
    rf"{SETTING} in b": set_in_optimizer,
    rf"call clip_grad_norm_\(parameters, {VALUE}\) in b": clip,
    r"set (?P<target>[\w.]+) = (?P<source>[\w.]+) in b": tie,
}


def apply(finding, script, source):
    """Gives the script's text."""
    pattern, old, new = EDITS.get(script.stem, ("$^", "", ""))
    if match := re.search(pattern, finding["fix"]):
        return source.replace(old, new.format(**match.groupdict()))
    for pattern, applier in APPLIERS.items():
        if match := re.search(pattern, finding["fix"]):
            words = match.groupdict()
            applier(finding, **{key: ast.literal_eval(text) if key == "value" else text for key, text in words.items()})
            break
    return source


def main():
    findings, script, seed = json.loads(sys.argv[1]), Path(sys.argv[2]), sys.argv[3]
    source = script.read_text()
    for finding in findings:
        source = apply(finding, script, source)
    sys.argv = [str(script), "b", seed]
    module = sys.modules["__main__"] = types.ModuleType("__main__")  # The recorder names models by their variables.
    exec(compile(source, script, "exec"), vars(module))


if __name__ == "__main__":
    main()
