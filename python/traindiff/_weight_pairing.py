"""Finds, for each weight and buffer of a run, the kept one that it is to be loaded from."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from ._fusions import fusions
from ._kept import Kept, Misfit, Spec

# Of the weights that don't fit, this many are named.
_MOST_NAMED = 8


class WeightPairing:
    """Pairs by name, else by order and shape. A run may meet its models one by one, so it remembers what is taken."""

    def __init__(self, parts: Sequence[Sequence[Kept]], skip_biases: bool = False) -> None:
        self._parts = parts
        self._skip_biases = skip_biases
        self._kept = {kept.spec.name: kept for part in parts for kept in part}
        self._taken: set[str] = set()  # kept names
        self._pairs: dict[str, Kept] = {}  # by the run's names

    def pair(self, specs: Sequence[Spec]) -> dict[str, Kept]:
        """Raises Misfit for a parameter with no partner. A buffer with none, such as a cached mask, is left out."""
        own_numbers = _numbers(spec.name for spec in specs if not spec.buffer)
        kept_numbers = _numbers(name for name, kept in self._kept.items() if not kept.spec.buffer)
        shifted = {parent for parent, numbers in own_numbers.items() if numbers != kept_numbers.get(parent)}
        for spec in self._unpaired(specs):
            named = spec.name in self._kept and spec.name not in self._taken
            if named and not any(parent in shifted for parent, _ in _positions(spec.name)):
                self._take(spec, self._kept[spec.name])
        self._pair_fusions(specs)
        for spec in self._unpaired(specs):
            if kept := next((each for each in self._free() if _alike(spec, each.spec)), None):
                self._take(spec, kept)

        needed = (spec for spec in specs if spec.name in self._pairs or not self._may_skip(spec))
        if problems := [problem for spec in needed if (problem := _problem(spec, self._pairs.get(spec.name)))]:
            raise _misfit(problems + self._left_over() + self._likely_ties(specs))
        return {spec.name: self._pairs[spec.name] for spec in specs if spec.name in self._pairs}

    def check_all_taken(self) -> None:
        """Raises Misfit if a kept model was only partly loaded."""
        if problems := self._left_over():
            raise _misfit(problems)

    def _unpaired(self, specs: Sequence[Spec]) -> list[Spec]:
        return [spec for spec in specs if spec.name not in self._pairs]

    def _free(self) -> list[Kept]:
        return [kept for name, kept in self._kept.items() if name not in self._taken]

    def _take(self, spec: Spec, kept: Kept) -> None:
        self._pairs[spec.name] = kept
        self._taken.add(kept.spec.name)

    def _pair_fusions(self, specs: Sequence[Spec]) -> None:
        for whole, parts in fusions([kept.spec for kept in self._free()], self._unpaired(specs)):
            first = 0
            for part in parts:
                self._take(part, self._kept[whole.name].rows(first, part))
                first += part.shape[0]
        for whole, parts in fusions(self._unpaired(specs), [kept.spec for kept in self._free()]):
            joined = tuple(self._kept[part.name] for part in parts)
            self._take(whole, Kept(parts[0]._replace(shape=whole.shape), "", 0, joined))
            self._taken.update(part.name for part in parts)

    def _likely_ties(self, specs: Sequence[Spec]) -> list[str]:
        """A tied tensor is kept once, so it leaves an untied copy of it without a partner."""
        ties = []
        for spec in self._unpaired(specs):
            alike = [name for name in self._taken if _alike(spec, self._kept[name].spec)]
            if len(spec.shape) == 2 and len(alike) == 1:
                ties.append(f"{spec.name} may be tied to {alike[0]} there")
        return ties

    def _may_skip(self, spec: Spec) -> bool:
        return self._skip_biases and spec.name.rpartition(".")[2] == "bias"

    def _left_over(self) -> list[str]:
        begun = (part for part in self._parts if any(kept.spec.name in self._taken for kept in part))
        specs = dict.fromkeys(kept.spec for part in begun for kept in part if not kept.spec.buffer)
        left = (spec for spec in specs if spec.name not in self._taken and not self._may_skip(spec))
        return [f"{spec.name}, {spec}, is only there" for spec in left]


def _positions(name: str) -> Iterator[tuple[str, str]]:
    """Each number in a dotted name, with the name of the container that it is a position in."""
    parts = name.split(".")
    return ((".".join(parts[:index]), part) for index, part in enumerate(parts) if part.isdecimal())


def _numbers(names: Iterable[str]) -> dict[str, set[str]]:
    """One more layer in a container renumbers those after it, and then equal names are other layers."""
    numbers: dict[str, set[str]] = {}
    for name in names:
        for parent, number in _positions(name):
            numbers.setdefault(parent, set()).add(number)
    return numbers


def _alike(own: Spec, kept: Spec) -> bool:
    if (own.shape, own.floating, own.buffer) != (kept.shape, kept.floating, kept.buffer):
        return False
    # Runs often differ in which buffers they have, so order says little about them.
    return not own.buffer or own.name.rpartition(".")[2] == kept.name.rpartition(".")[2]


def _problem(own: Spec, kept: Kept | None) -> str | None:
    if kept is None:
        return None if own.buffer else f"{own.name}, {own}, is only here"
    if own.shape != kept.spec.shape or (own.floating != kept.spec.floating and not own.buffer):
        return f"{own.name} is {own} here and {kept.spec} there"
    return None


def _misfit(problems: Sequence[str]) -> Misfit:
    more = f"; and {len(problems) - _MOST_NAMED} more" if len(problems) > _MOST_NAMED else ""
    return Misfit(
        f"the weights don't fit: {'; '.join(problems[:_MOST_NAMED])}{more}. "
        "Build the same model in both runs, split alike over any ranks, or leave weights out of --feed."
    )
