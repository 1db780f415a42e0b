"""Finds, for each weight and buffer of a run, the kept one that it is to be loaded from."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from ._kept import Kept, Misfit, Spec

# Of the weights that don't fit, this many are named.
_MOST_NAMED = 8


class WeightPairing:
    """Pairs by name, else by order and shape. A run may meet its models one by one, so it remembers what is taken."""

    def __init__(self, parts: Sequence[Sequence[Kept]]) -> None:
        self._parts = parts
        self._kept = {kept.spec.name: kept for part in parts for kept in part}
        self._taken: dict[str, str] = {}  # the kept name, and the run's name for it

    def pair(self, specs: Sequence[Spec]) -> dict[str, Kept]:
        """Raises Misfit for a parameter with no partner. A buffer with none, such as a cached mask, is left out."""
        pairs = {own: self._kept[name] for name, own in self._taken.items()}
        own_numbers = _numbers(spec.name for spec in specs if not spec.buffer)
        kept_numbers = _numbers(name for name, kept in self._kept.items() if not kept.spec.buffer)
        shifted = {parent for parent, numbers in own_numbers.items() if numbers != kept_numbers.get(parent)}
        for spec in specs:
            named = spec.name in self._kept and spec.name not in self._taken and spec.name not in pairs
            if named and not any(parent in shifted for parent, _ in _positions(spec.name)):
                self._take(pairs, spec, self._kept[spec.name])
        for spec in specs:
            free = (kept for name, kept in self._kept.items() if name not in self._taken)
            if spec.name not in pairs and (kept := next((each for each in free if _alike(spec, each.spec)), None)):
                self._take(pairs, spec, kept)

        problems = [problem for spec in specs if (problem := _problem(spec, pairs.get(spec.name)))]
        if problems:
            raise _misfit(problems + self._left_over())
        return {spec.name: pairs[spec.name] for spec in specs if spec.name in pairs}

    def check_all_taken(self) -> None:
        """Raises Misfit if a kept model was only partly loaded."""
        if problems := self._left_over():
            raise _misfit(problems)

    def _take(self, pairs: dict[str, Kept], spec: Spec, kept: Kept) -> None:
        pairs[spec.name] = kept
        self._taken[kept.spec.name] = spec.name

    def _left_over(self) -> list[str]:
        begun = (part for part in self._parts if any(kept.spec.name in self._taken for kept in part))
        specs = dict.fromkeys(kept.spec for part in begun for kept in part if not kept.spec.buffer)
        return [f"{spec.name}, {spec}, is only there" for spec in specs if spec.name not in self._taken]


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
