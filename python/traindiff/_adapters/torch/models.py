"""Finds the model that a module or a parameter belongs to, and gives everything in it a dotted name."""

from __future__ import annotations

import functools
import gc
import sys
import weakref
from collections.abc import Mapping, Sequence
from typing import Callable, NamedTuple

import torch
from torch.nn import Module

from ..._session import Value
from . import internals, sharding
from .cuts import Cut
from .sharding import Holding

# Attributes through which a wrapper holds the user's module. They are left out of names.
_WRAPPED = frozenset(("_orig_mod", "_checkpoint_wrapped_module", "_fsdp_wrapped_module"))

# A search of the heap takes about a tenth of a second, so a script that builds modules at every step gets only a few.
_HEAP_SEARCHES = 32


class Named(NamedTuple):
    name: str
    tensor: torch.Tensor
    aliases: list[str]  # its other names, if it is tied
    holding: Holding | None = None  # in a job of several ranks

    @property
    def values(self) -> torch.Tensor:
        return self.tensor if self.holding is None else self.holding.tensor

    @property
    def cut(self) -> Cut | None:
        return None if self.holding is None else self.holding.cut

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.tensor.shape) if self.cut is None else self.cut.whole

    @property
    def key(self) -> object:
        """Several parameters can share one flat tensor."""
        return id(self.tensor) if self.cut is None else self.name


def join(*parts: str) -> str:
    return ".".join(part for part in parts if part)


def unwrapped(module: Module) -> Module:
    for key, child in internals.children(module).items():
        if child is not None and _is_wrapper_edge(module, key):
            return unwrapped(child)
    return module


def _is_wrapper_edge(parent: Module, key: str) -> bool:
    return key in _WRAPPED or (key == "module" and sharding.wraps_module(parent))


def walk(module: Module, path: str = "") -> list[tuple[str, Module]]:
    """Every module under every name it has, parents first."""
    found: list[tuple[str, Module]] = []
    pending: list[tuple[str, Module, tuple[int, ...]]] = [(path, module, ())]
    while pending:
        path, module, above = pending.pop()
        found.append((path, module))
        children = internals.children(module)
        if children:
            above = (*above, id(module))  # a child may refer back to its parent
            pending += [
                (path if _is_wrapper_edge(module, key) else f"{path}.{key}" if path else key, child, above)
                for key, child in reversed(list(children.items()))
                if child is not None and id(child) not in above
            ]
    return found


def has_parameters(module: Module) -> bool:
    return any(tensor is not None for _, inner in walk(module) for tensor in internals.own_parameters(inner).values())


class Model:
    """An outermost module. Holds neither it nor its tensors alive."""

    def __init__(self, root: Module | None, label: str) -> None:
        self._root = None if root is None else weakref.ref(root)
        self._wrapper: Callable[[], Module | None] = lambda: None
        self.label = label  # what the script calls it
        self.class_name = "" if root is None else type(root).__name__
        self.prefix: str | None = None  # set when it first runs
        self.trained = False  # whether it has run with gradients
        self.data_group: tuple[int, ...] = ()  # the ranks of a data-parallel wrapper around it
        self.pipeline_group: tuple[int, ...] = ()
        self.is_later_stage = False  # it has been given another stage's output

    def root(self) -> Module | None:
        return None if self._root is None else self._root()

    def describe(self) -> dict[str, Value]:
        """A rank can run several stages, and their names alone don't tell whose they are."""
        return {"@model": self.prefix} if self.prefix else {}

    def parameters(self) -> list[Named]:
        root = self.root()
        if root is None or not torch.distributed.is_available() or not torch.distributed.is_initialized():
            return self._tensors(internals.own_parameters)
        # A wrapper around the root is not in the tree below it.
        modules = walk(self._wrapper() or root, self.prefix or "")
        holdings = sharding.holdings(module for _, module in modules)
        found: dict[int, Named] = {}
        for path, module in modules:
            stand_ins = holdings.get(id(module), {})
            own = {key: tensor for key, tensor in internals.own_parameters(module).items() if key not in stand_ins}
            for key, held in (*stand_ins.items(), *own.items()):
                if held is None or (isinstance(held, torch.Tensor) and torch.nn.parameter.is_lazy(held)):
                    continue
                tensor, holding = (
                    (held.tensor, held) if isinstance(held, Holding) else (held, sharding.holding_of(held))
                )
                identity = id(holding) if tensor is holding.tensor and holding.cut is not None else id(tensor)
                if identity in found:
                    found[identity].aliases.append(join(path, key))
                else:
                    found[identity] = Named(join(path, key), tensor, [], holding)
        return list(found.values())

    def note_wrapper(self, wrapper: Module) -> None:
        self._wrapper = weakref.ref(wrapper)
        self.data_group = sharding.data_group_of_wrapper(wrapper) or self.data_group

    def buffers(self) -> list[Named]:
        return self._tensors(internals.own_buffers)

    def _tensors(self, own: Callable[[Module], Mapping[str, torch.Tensor | None]]) -> list[Named]:
        root = self.root()
        found: dict[int, Named] = {}
        for path, module in walk(root, self.prefix or "") if root is not None else ():
            for key, tensor in own(module).items():
                if tensor is None or torch.nn.parameter.is_lazy(tensor):
                    continue
                if id(tensor) in found:
                    found[id(tensor)].aliases.append(join(path, key))
                else:
                    found[id(tensor)] = Named(join(path, key), tensor, [])
        return list(found.values())


class LooseParameters(Model):
    """Tensors that are trained but belong to no module, numbered as they are met."""

    def __init__(self) -> None:
        super().__init__(None, "parameters")
        self.prefix = self.label
        self._known: dict[int, tuple[int, weakref.ref[torch.Tensor]]] = {}
        self._count = 0

    def __contains__(self, tensor: torch.Tensor) -> bool:
        return id(tensor) in self._known

    def add(self, tensor: torch.Tensor) -> None:
        key = id(tensor)
        self._known[key] = (self._count, weakref.ref(tensor, lambda _: self._known.pop(key, None)))
        self._count += 1

    def parameters(self) -> list[Named]:
        alive = [(number, reference()) for number, reference in list(self._known.values())]
        return [Named(f"{self.label}.{number}", tensor, []) for number, tensor in alive if tensor is not None]


class Place(NamedTuple):
    model: Model
    path: str
    module: weakref.ref[Module]  # its death removes this place


class Models:
    def __init__(self) -> None:
        # Keyed by id, since a user's module may define __eq__ or __hash__ as it likes.
        self._places: dict[int, Place] = {}
        self._loose = LooseParameters()
        self._searches = 0

    def place(self, module: Module) -> Place | None:
        return self._places.get(id(module))

    def is_loose(self, tensor: torch.Tensor) -> bool:
        return tensor in self._loose

    def adopt(self, module: Module) -> Place | None:
        """Name a module that is called at top level. One that has no parameters and is in no model gets no place."""
        inner = unwrapped(module)
        # `model.forward(x)` and Lightning's `training_step` skip the root, whose first child may have no parameters.
        if self.place(inner) is None and (has_parameters(inner) or not self._places):
            holders = (root for root in self._roots() if any(each is inner for _, each in walk(root)))
            root = next(holders, inner)
            if has_parameters(root):
                self._register_root(root)
        place = self.place(inner)
        if place is not None:
            self._register(place.model, module, place.path)
            if inner is not module and not place.path:
                place.model.note_wrapper(module)
        return place

    def adopt_child(self, module: Module, model: Model) -> Place | None:
        """Name a module that is first called inside another: it was added late, or is kept in a plain list."""
        if not has_parameters(module):
            return None
        root = model.root()
        if root is not None:
            self._register(model, root, "")
        if self.place(module) is None:
            self._register_root(module)
        return self.place(module)

    def owners(self, parameters: Sequence[torch.Tensor]) -> list[Model]:
        """The models of parameters whose forward was not seen: it was compiled, or they have no module."""
        wanted = {id(tensor): tensor for tensor in parameters if tensor not in self._loose}
        found: list[Model] = []

        def claim(root: Module | None) -> None:
            modules = walk(root) if root is not None else ()
            held = [id(tensor) for _, each in modules for tensor in internals.own_parameters(each).values()]
            if root is not None and [wanted.pop(key) for key in held if key in wanted]:
                found.append(self._register_root(root))

        for model in dict.fromkeys(place.model for place in list(self._places.values())) if wanted else ():
            claim(model.root())
        for root in self._roots() if wanted else ():
            claim(root)
        for tensor in wanted.values():
            self._loose.add(tensor)
        if any(tensor in self._loose for tensor in parameters):
            found.append(self._loose)
        return found

    def _register_root(self, root: Module) -> Model:
        known = self.place(root)
        model = known.model if known is not None else Model(root, _variable_name(root) or type(root).__name__)
        self._register(model, root, "")
        return model

    def _register(self, model: Model, module: Module, path: str) -> None:
        for name, inner in walk(module, path):
            if id(inner) not in self._places:
                forget = functools.partial(self._places.pop, id(inner))
                self._places[id(inner)] = Place(model, name, weakref.ref(inner, forget))

    def _roots(self) -> list[Module]:
        """Every live module that no other holds, the largest first."""
        if self._searches >= _HEAP_SEARCHES:
            return []
        self._searches += 1
        # type() and not isinstance(), which would ask proxies and lazy modules for their __class__.
        alive = [each for each in gc.get_objects() if issubclass(type(each), Module)]
        held = {id(child) for each in alive for child in internals.children(each).values()}
        roots = [unwrapped(each) for each in alive if id(each) not in held]
        return sorted(roots, key=lambda root: (-len(walk(root)), type(root).__name__))


def _variable_name(module: Module) -> str | None:
    """The script's global name for it. Locals are not read: doing so would keep their tensors alive."""
    names = getattr(sys.modules.get("__main__"), "__dict__", {})
    return next((name for name, value in names.items() if value is module and not name.startswith("_")), None)
