"""Every private name of TorchDynamo, AOTAutograd and Inductor that looking into compiled code needs.

Nothing here imports the compiler: each part is hooked when the program loads it, and only if `_has` finds its names.
"""

from __future__ import annotations

import functools
import inspect
import operator
import os
import sys
from collections.abc import Iterator, Sequence
from types import CodeType
from typing import Any, Callable, NamedTuple

import torch

from ...._imports import after_import
from ...._introspection import is_a
from ... import guard
from ..interception import Function

Translator = Any  # interprets one function's bytecode while TorchDynamo traces
Variable = Any  # what stands for a Python object meanwhile
Node = Any  # of an FX graph

# Earlier releases don't trace through PyTorch's own layers, or keep a traced object's contents under other names.
OLDEST = (2, 7)
# A model's own arguments and results are read so deep.
_DEEPEST = 8

_CALL = torch.nn.Module._call_impl.__code__
_TRACING = {
    "torch._dynamo.symbolic_convert": ("InstructionTranslatorBase.inline_user_function_return",),
    "torch._dynamo.output_graph": ("OutputGraph.call_user_compiler", "OutputGraph.current_tracer"),
    "torch._dynamo.guards": ("_get_closure_vars",),
    "torch._dynamo.variables": ("LazyVariableTracker.peek_value", "TensorVariable", "ConstDictVariable"),
}
_LOWERING = {
    "torch._inductor.graph": ("GraphLowering.run_node",),
    "torch._inductor.scheduler": ("Scheduler.free_buffers",),
    "torch._inductor.codecache": ("FxGraphHashDetails", "FxGraphCache._get_tmp_dir"),
    "torch._inductor.ir": ("StorageBox", "BaseView", "ComputedBuffer", "Layout"),
}


def _has(names: dict[str, tuple[str, ...]]) -> bool:
    try:
        return all(operator.attrgetter(*paths)(sys.modules[module]) for module, paths in names.items())
    except (AttributeError, KeyError):
        return False


def has_fitted(function: Callable[..., object], *args: object) -> bool:
    """False if a release's internals differ more than their names show. What they hide is then opaque."""
    try:
        function(*args)
    except (AttributeError, LookupError, NotImplementedError, TypeError):
        if os.environ.get("TRAINDIFF_TRACEBACK"):
            raise
        return False
    return True


def _patch(module: str, path: str, make_wrapper: Callable[[Function], Function]) -> None:
    *owners, name = path.split(".")
    owner = functools.reduce(getattr, owners, sys.modules[module])
    original = getattr(owner, name)
    setattr(owner, name, functools.wraps(original)(make_wrapper(original)))


# TorchDynamo


def follow_tracing(version: tuple[int, ...], inlining: Function, compiling: Function, ready: Function) -> None:
    """`inlining` wraps each traced call of a Python function, and `compiling` each call of a back end."""

    def install() -> None:
        if version >= OLDEST and _has(_TRACING):
            _patch("torch._dynamo.symbolic_convert", "InstructionTranslatorBase.inline_user_function_return", inlining)
            _patch("torch._dynamo.output_graph", "OutputGraph.call_user_compiler", compiling)
            ready()

    after_import("torch._dynamo", lambda: guard.attempt(install))


def code_of(function: Variable) -> CodeType | None:
    return getattr(getattr(function, "fn", None), "__code__", None)


def calls_module(code: CodeType | None) -> bool:
    return code is _CALL


def output_of(translator: Translator) -> Any:
    """The builder of the graph, which is new whenever tracing starts again."""
    return translator.output


def is_for_running(output: Any) -> bool:
    """An exported or a precompiled graph is kept for other processes."""
    return not output.export and getattr(output, "package", None) is None


def runs_once(output: Any) -> bool:
    """Whether what is being traced runs once with the graph, as a branch or a loop's body need not."""
    tracer = output.current_tracer
    while tracer.parent is not None and is_checkpoint(tracer.source_target):
        tracer = tracer.parent
    return tracer.parent is None


def is_checkpoint(target: object) -> bool:
    return getattr(target, "__name__", None) in ("tag_activation_checkpoint", "wrap_activation_checkpoint")


def graph_of(output: Any) -> Any:
    return output.current_tracer.graph


def root_code(output: Any) -> CodeType:
    return output.root_tx.f_code  # type: ignore[no-any-return]


def object_of(variable: Variable) -> object:
    return variable.value


def source_of(variable: Variable) -> str:
    """An expression for it, in the names of `scope_of_sources`."""
    name = getattr(variable.source, "name", "None")
    return name if isinstance(name, str) else str(name())


def scope_of_sources(local_names: object, global_names: object) -> dict[str, object]:
    return {**sys.modules["torch._dynamo.guards"]._get_closure_vars(), "L": local_names, "G": global_names}


def example_of(node: Node) -> object:
    return node.meta.get("example_value")


def is_plain_example(value: object) -> bool:
    """A subclass such as DTensor is traced as itself, around a fake tensor."""
    return type(value) is torch._subclasses.FakeTensor


def is_parameter(example: torch.Tensor) -> bool:
    return isinstance(example, torch.nn.Parameter)


def size_of(size: Any) -> Any:
    """A number, or a SymPy expression. Asking a symbolic size for its number would make it a constant."""
    return size if type(size) is int else size.node.expr


def contents(output: Any, variable: Variable, nodes: dict[int, Node], depth: int = 0) -> object:
    """A plain object with its form, numbers and example tensors. Each of those is added to `nodes`, by its id.

    What the traced code has not looked at stays untouched, since that would add a guard.
    """
    kinds = sys.modules["torch._dynamo.variables"]
    if is_a(variable, kinds.LazyVariableTracker):
        if not variable.is_realized():
            return variable.peek_value()
        variable = variable.unwrap()
    if is_a(variable, kinds.TensorVariable):
        node = variable.proxy.node
        nodes[id(example_of(node))] = node
        return example_of(node)
    if is_a(variable, kinds.ConstantVariable):
        return variable.value
    if depth >= _DEEPEST:
        return None
    own = vars(variable)
    inner = next((own[key] for key in ("_base_vt", "_dict_vt", "_tuple_vt") if own.get(key) is not None), variable)
    items: Any = vars(inner).get("items")
    if is_a(inner, kinds.ConstDictVariable):
        pairs = [(contents(output, key.vt, {}, depth + 1), item) for key, item in items.items()]
    elif is_a(inner, kinds.lists.BaseListVariable):
        fields = getattr(own.get("tuple_cls") or type(own.get("value")), "_fields", range(len(items)))
        pairs = list(zip(fields, items))
    elif hasattr(type(own.get("value")), "__dataclass_fields__"):
        pairs = list(output.side_effects.store_attr_mutations.get(variable, {}).items())
    else:
        return None
    return {key: contents(output, item, nodes, depth + 1) for key, item in pairs if type(key) in (str, int)}


# What the examples' autograd graph calls every autograd function of the user's.
TRACED_FUNCTION = "ApplyTemplate"


def autograd_function_name(output: Any, function: Variable) -> str | None:
    """That of the class, if `function` is the forward method of an autograd function and has just been entered."""
    tracer = output.current_tracer
    if tracer.source_target != "autograd.Function" or vars(tracer).setdefault("traindiff", function) is not function:
        return None
    return str(function.fn.__qualname__).rpartition(".")[0].rpartition(".")[2]


def forward_of(module: Any) -> Function:
    """A graph's module may put off making its code, and then runs its first call through the hooks."""
    if hasattr(module, "real_recompile"):
        module.real_recompile()
    return module.forward  # type: ignore[no-any-return]


def has_own_random_stream(output: Any) -> bool:
    """Whether the graph goes to Inductor, which would replace its draws."""
    backend = inspect.unwrap(output.compiler_fn)
    # Under DDP a method splits the graph first.
    backend = inspect.unwrap(getattr(getattr(backend, "__self__", None), "backend_compile_fn", backend))
    if getattr(backend, "compiler_name", None) != "inductor":
        return False
    configured = sys.modules["torch._inductor.config"].fallback_random
    return not getattr(backend, "config", {}).get("fallback_random", configured)


def compiles_backward_passes() -> bool:
    return bool(getattr(sys.modules.get("torch._dynamo.config"), "compiled_autograd", False))


# AOTAutograd

# The one autograd node of a whole graph.
BACKWARD_NODE = "CompiledFunction"


def is_tracing_operators() -> bool:
    module = sys.modules.get("torch.fx.experimental.proxy_tensor")
    return module is not None and module.get_proxy_mode() is not None


def traced_node(tensor: Any) -> Node | None:
    """The node that stands for a tensor, while operators are being traced."""
    module = sys.modules["torch.fx.experimental.proxy_tensor"]
    if (mode := module.get_proxy_mode()) is None:
        return None
    if hasattr(type(tensor), "from_functional"):
        tensor = tensor.from_functional()
    slot = module.get_proxy_slot(tensor, mode.tracer, None) if is_plain_example(tensor) else None
    return None if slot is None else slot.proxy.node


def before_running_as_python(edit: Callable[[Any], None]) -> None:
    """`edit` gets each forward and backward graph of the back end aot_eager."""

    def editing(original: Function) -> Function:
        def wrapper(module: Any, *args: object, **kwargs: object) -> object:
            guard.attempt(edit, module)
            return original(module, *args, **kwargs)

        return wrapper

    def install() -> None:
        if _has({name: ("boxed_nop",)}):
            _patch(name, "boxed_nop", editing)

    name = "torch._dynamo.backends.debugging"
    after_import(name, install)


# Inductor


class Stored(NamedTuple):
    """A node's values in the generated code."""

    node: Node
    arguments: str  # the buffer's name, and for a view of it its sizes, its strides and its offset


def follow_lowering(
    is_wanted: Callable[[Node, bool], bool], lines_for: Callable[[Stored], Sequence[str]], key: Callable[[Any], object]
) -> None:
    """Adds `lines_for` to the generated Python after each kernel that has stored a wanted node.

    `is_wanted` is also told whether the graph is a backward one. `key` of a graph joins its key in the caches.
    """

    def noting(original: Function) -> Function:
        def run_node(graph: Any, node: Node) -> object:
            result = original(graph, node)
            if is_wanted(node, graph.is_backward):
                guard.attempt(has_fitted, _note_lowered, graph, node, result)
            return result

        return run_node

    def tapping(original: Function) -> Function:
        # At a buffer's own end it would be too late for those that are saved for backward, or overwritten.
        def free_buffers(scheduler: Any) -> None:
            guard.attempt(has_fitted, _write_lines, scheduler, lines_for)
            original(scheduler)

        return free_buffers

    def keyed(original: Function) -> Function:
        def initialize(details: Any, module: Any, *args: object, **kwargs: object) -> None:
            original(details, module, *args, **kwargs)
            details.traindiff = key(module)

        return initialize

    def install() -> None:
        if _has(_LOWERING):
            _patch("torch._inductor.codecache", "FxGraphHashDetails.__init__", keyed)
            _cache_apart("torch._inductor.codecache", "FxGraphCache")
            after_import(caches, lambda: _cache_apart(caches, "AOTAutogradCache"))
            _patch("torch._inductor.graph", "GraphLowering.run_node", noting)
            _patch("torch._inductor.scheduler", "Scheduler.free_buffers", tapping)

    caches = "torch._functorch._aot_autograd.autograd_cache"
    after_import("torch._inductor.compile_fx", lambda: guard.attempt(install))


def _cache_apart(module: str, name: str) -> None:
    """Only the graphs. Kernels and their tuning stay shared, and so stay the same."""
    if _has({module: (f"{name}._get_tmp_dir",)}):
        cache = getattr(sys.modules[module], name)
        folder = cache._get_tmp_dir
        cache._get_tmp_dir = staticmethod(lambda: f"{folder()}-traindiff")


class _Lowered(NamedTuple):
    node: Node
    result: Any
    holder: Any  # of the buffer, or of the loops that may become one
    held: Any  # what that held then: a later change in place may put something else there


def _note_lowered(graph: Any, node: Node, result: Any) -> None:
    ir, config = sys.modules["torch._inductor.ir"], sys.modules["torch._inductor.config"]
    is_python = not (graph.cpp_wrapper or graph.aot_mode or getattr(graph, "fx_wrapper", False))
    # A replay of a CUDA graph runs no Python. A subclass lowers the body of a loop or a branch.
    if not is_python or config.triton.cudagraphs or hasattr(graph, "parent"):
        return
    holder = result
    while is_a(holder, (ir.TensorBox, ir.BaseView)):
        holder = holder.data
    if is_a(holder, (ir.StorageBox, ir.Buffer)):
        held = holder.data if is_a(holder, ir.StorageBox) else holder
        vars(graph).setdefault("traindiff_lowered", []).append(_Lowered(node, result, holder, held))


def _write_lines(scheduler: Any, lines_for: Callable[[Stored], Sequence[str]]) -> None:
    graph = sys.modules["torch._inductor.virtualized"].V.graph
    if (waiting := vars(graph).get("traindiff_waiting")) is None:
        waiting = graph.traindiff_waiting = {}
        for lowered in vars(graph).pop("traindiff_lowered", ()):
            if (name := _buffer_name(graph, lowered)) is not None:
                waiting.setdefault(name, []).append(lowered)
    node = getattr(scheduler, "current_node", None)
    current = () if node is None else node.get_buffer_names()
    for name in [each for each in waiting if each in scheduler.available_buffer_names or each in current]:
        is_there = name not in graph.removed_buffers and name not in graph.wrapper_code.freed
        for lowered in waiting.pop(name):
            for arguments in _view_of(graph, name, lowered.result) if is_there else ():
                graph.wrapper_code.writelines(lines_for(Stored(lowered.node, arguments)))


def _buffer_name(graph: Any, lowered: _Lowered) -> str | None:
    """None unless one buffer holds its values, and is never changed: a kernel can hold several loops."""
    ir = sys.modules["torch._inductor.ir"]
    buffer = lowered.holder.data if is_a(lowered.holder, ir.StorageBox) else lowered.holder
    if not is_a(buffer, ir.Buffer) or not is_a(buffer.layout, ir.Layout):
        return None
    is_same = buffer is lowered.held or (is_a(buffer, ir.ComputedBuffer) and buffer.data is lowered.held)
    is_usable = (
        is_same and buffer.name not in graph.mutated_buffers and buffer.get_dtype() == lowered.result.get_dtype()
    )
    return buffer.name if is_usable else None


def _view_of(graph: Any, name: str, result: Any) -> Iterator[str]:
    """Nothing if no strides describe it."""
    if not is_a(result.data if hasattr(result, "data") else result, sys.modules["torch._inductor.ir"].BaseView):
        yield name
        return
    sizes = list(result.get_size())
    symbol = sys.modules["torch._inductor.utils"].sympy_index_symbol
    axes = [symbol(f"d{axis}") for axis in range(len(sizes))]
    index = graph.sizevars.simplify_with_ranges(result.make_indexer()(axes), dict(zip(axes, sizes)))
    origin = dict.fromkeys(axes, 0)
    offset = index.subs(origin)
    strides = [index.subs({**origin, axis: 1}) - offset for axis in axes]
    if (index - offset - sum(map(operator.mul, strides, axes))).expand() == 0:
        text = graph.wrapper_code.codegen_python_shape_tuple
        yield f"{name}, {text(sizes)}, {text(strides)}, *{text([offset])}"
