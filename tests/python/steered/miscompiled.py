"""A tiny training, into which a fault of the script's or of one of the compiler's stages can be planted."""

import argparse

import torch
from torch import compile as compile_by_name
from torch import nn

parser = argparse.ArgumentParser()
parser.add_argument("--backend", help="with none, nothing is compiled")
parser.add_argument("--how", default="call", choices=("call", "name", "method", "decorator"))
parser.add_argument("--plant", nargs="*", default=())
parser.add_argument("--dropout", type=float, default=0.0)
parser.add_argument("--autocast", action="store_true")
parser.add_argument("--then", default="", help="a statement to run before the first step")
arguments = parser.parse_args()
planted = set(arguments.plant)
options = {}


@torch.library.custom_op("planted::square", mutates_args=())
def square(x: torch.Tensor) -> torch.Tensor:
    return x * x


def square_backward(context, gradient):
    (x,) = context.saved_tensors
    # AOTAutograd traces it with tensors of a subclass, and eager code gives it plain ones.
    is_traced = type(gradient) is not torch.Tensor
    is_wrong = "backward" in planted or ("traced_backward" in planted and is_traced)
    return gradient * (x + 1 if is_wrong else 2 * x)


square.register_fake(torch.empty_like)
square.register_autograd(square_backward, setup_context=lambda ctx, inputs, output: ctx.save_for_backward(*inputs))


class Square(nn.Module):
    def forward(self, x):
        return square(x)


class Gate(nn.Module):
    def forward(self, x):
        if "branch" in planted and torch.compiler.is_compiling():
            return x.sigmoid()
        return x.tanh() * (0.5 if "factor" in planted else 1.0)


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.act = nn.Linear(8, 16), nn.GELU()
        self.second, self.square = nn.Linear(16, 16), Square()
        self.third, self.gate = nn.Linear(16, 16), Gate()
        self.drop, self.head = nn.Dropout(arguments.dropout), nn.Linear(16, 4)

    def forward(self, x):
        x = self.square(self.second(self.act(self.first(x))))
        return self.head(self.drop(self.gate(self.third(x))))


def tanh_to_sigmoid(graph):
    for node in graph.find_nodes(op="call_function", target=torch.ops.aten.tanh.default):
        node.target = torch.ops.aten.sigmoid.default


def sigmoid_backend(module, _inputs):
    for node in module.graph.find_nodes(op="call_method", target="tanh"):
        node.target = "sigmoid"
    module.recompile()
    return module.forward


if planted & {"decomposition", "right_decomposition"}:
    from torch._inductor.decomposition import decompositions

    slope = 0.5 if "decomposition" in planted else 0.5**0.5
    decompositions[torch.ops.aten.gelu.default] = lambda x, approximate="none": x * (1 + torch.erf(x * slope)) / 2
if "option" in planted:
    options = {"options": {"post_grad_custom_post_pass": tanh_to_sigmoid, "epilogue_fusion": False}}
if "pattern" in planted:
    from torch._inductor import pattern_matcher
    from torch._inductor.fx_passes.post_grad import pass_patterns

    tanh = pattern_matcher.CallFunction(torch.ops.aten.tanh.default, pattern_matcher.Arg())
    pattern_matcher.register_graph_pattern(tanh, pass_dict=pass_patterns[0])(
        lambda match, _: tanh_to_sigmoid(match.graph)
    )

torch.manual_seed(0)
model = run = Model()
optimizer = torch.optim.SGD(model.parameters(), 0.1)
options["backend"] = sigmoid_backend if arguments.backend == "custom" else arguments.backend
if arguments.backend and arguments.how == "method":
    model.compile(**options)
elif arguments.backend and arguments.how == "decorator":
    Gate.forward = torch.compile(**options)(Gate.forward)
elif arguments.backend:
    run = (compile_by_name if arguments.how == "name" else torch.compile)(model, fullgraph=True, **options)
    assert run._orig_mod is model
if "config" in planted:
    torch._inductor.config.post_grad_custom_post_pass = tanh_to_sigmoid
exec(arguments.then)

for batch in torch.randn(4, 6, 8):
    with torch.autocast("cpu", enabled=arguments.autocast):
        output = run(batch)
    (output.float() - 1).square().mean().backward()
    optimizer.step()
    optimizer.zero_grad()
