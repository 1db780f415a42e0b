"""Decides which kept values another run gets, and when. It knows shapes and bytes, and no framework."""

from __future__ import annotations

import math
import sys
from collections.abc import Sequence
from typing import NamedTuple

from ._kept import Kept, KeptRun, Misfit, Spec
from ._session import Feed
from ._streams import Stream, streams_in
from ._weight_pairing import WeightPairing

_ADVICE = "Give both runs the same inputs and the same number of samples in a step, or leave batches out of --feed."


class Values(NamedTuple):
    spec: Spec
    data: bytearray


def check_ranks(feed: Feed, rank: int, world_size: int) -> None:
    """Raises Misfit unless this rank has one counterpart in the kept run, or all of its ranks would do."""
    run = KeptRun(feed.run)
    if world_size == feed.ranks:
        if not run.has_rank(rank):
            raise Misfit(
                f"it has no rank {rank}. Copy the files of all its machines, with kept/, into that one folder."
            )
        return
    sizes = f"its world size is {feed.ranks} and this run's is {world_size}"
    if own_kinds := [kind for kind in feed.kinds if kind != "weights"]:
        raise Misfit(
            f"{sizes}, and {' and '.join(own_kinds)} are fed only from each rank to the same rank. "
            "Use as many ranks, or `--feed weights`."
        )
    if not all(run.same_weights(0, other, feed.start) for other in range(1, feed.ranks)):
        raise Misfit(f"{sizes}, and its ranks have not all kept the same weights. Use the same layout in both runs.")


class Feeder:
    def __init__(self, feed: Feed, rank: int) -> None:
        self.feed = feed
        self._run = KeptRun(feed.run)
        self._rank = rank
        self._said: set[str] = set()
        self._step = -1
        self._trained = False  # from then on, it is too late to stop before training
        self._weights: WeightPairing | None = None
        self._batches: dict[str, Stream] = {}
        self._masks: dict[str, Stream] = {}
        self._partners: dict[str, Stream] = {}  # of the run's own arguments, in this step
        self._batches_ended = False
        self._fed_modes: set[str] = set()  # whose latest forward was fed
        self.has_targets = False  # a loss function has got fed ones, or the model has computed its own loss
        self._next_mask = 0
        self._announce()

    def _say(self, topic: str, message: str) -> None:
        """Once for each topic, and only on one rank."""
        if topic not in self._said and self._rank == 0:
            sys.stderr.write(f"traindiff: {message}\n")
        self._said.add(topic)

    def _announce(self) -> None:
        feed = self.feed
        words = {
            "weights": "weights at every step" if feed.reload_weights else "starting weights",
            "batches": "one batch at every step" if feed.repeat_batch else "batches",
            "masks": "masks",
        }
        self._say("start", f"feeding {', '.join(words[kind] for kind in feed.kinds)} from {feed.run}")

    def go_to(self, step: int) -> None:
        if step == self._step:
            return
        if self._step >= 0:
            self.begin_update()
        self._step = step
        self._weights = None
        self._partners = {}
        self._next_mask = 0
        batch_step = 0 if self.feed.repeat_batch else step
        self._batches = {} if self._batches_ended else streams_in(self._parts("batches", batch_step))
        self._masks = streams_in(self._parts("masks", step))

        needed = [kind for kind in self.feed.kinds if kind != "weights" or self.feed.reload_weights]
        has = {"weights": self._has_step("weights"), "batches": self._batches, "masks": self._masks}
        ended = [kind for kind in needed if not has[kind] and not (kind == "batches" and self._batches_ended)]
        if ended:
            self._say("end", f"the kept {', '.join(ended)} ran out at step {step}; the run goes on with its own")

    def _has_step(self, kind: str) -> bool:
        step = self.feed.start + self._step
        return step < self.feed.end and step in self._run.steps(self._rank_for(kind), kind)

    def _rank_for(self, kind: str) -> int:
        """Replicas share their weights, and nothing else."""
        return 0 if kind == "weights" and not self._run.has_rank(self._rank) else self._rank

    def _parts(self, kind: str, step: int) -> list[list[Kept]]:
        if kind not in self.feed.kinds or self.feed.start + step >= self.feed.end:
            return []
        return self._run.parts(self._rank_for(kind), self.feed.start + step, kind)

    def weights(self, specs: Sequence[Spec]) -> dict[str, Kept]:
        if self._weights is None:
            parts = self._parts("weights", self._step)
            if not parts:
                return {}
            self._weights = WeightPairing(parts, self.feed.skip_biases)
        try:
            return self._weights.pair(specs)
        except Misfit as misfit:
            if not self._trained:
                raise
            self._say("weights", f"at step {self._step} a model keeps its own values, since {misfit}")
            return {}

    def inputs(self, mode: str, callee: str, specs: Sequence[Spec]) -> dict[str, Values]:
        """By slot. The first of `specs` that has rows says how many samples the call takes."""
        self._next_mask = 0
        self._fed_modes.discard(mode)
        if not self._batches:
            return {}
        self._pair_inputs(f"input/{mode}/", callee, specs)
        lead = next((spec for spec in specs if spec.shape), None)
        fed = {}
        for spec in specs:
            stream = self._partners.get(f"input/{mode}/{callee}/{spec.name}")
            if stream is None and spec is not lead:
                self._say(f"input {spec.name}", f"the input `{spec.name}` is not fed: none like it was kept")
                continue
            values = None if stream is None else self._take_input(stream, spec, lead)
            if values is None:
                kept = f"{stream.next}, with {_samples(stream, stream.left)} left," if stream else "none like it"
                self._refuse(mode, f"the input `{spec.name}` is {spec} here and {kept} there")
                return {}
            fed[spec.name] = values
        self._fed_modes.add(mode)
        return fed

    def _pair_inputs(self, prefix: str, callee: str, specs: Sequence[Spec]) -> None:
        """By name, else by order."""
        own = {f"{prefix}{callee}/{spec.name}": spec for spec in specs}
        for name in own:
            if name in self._batches and self._batches[name] not in self._partners.values():
                self._partners.setdefault(name, self._batches[name])
        for name, spec in own.items():
            for stream in self._batches.values():
                free = stream.name.startswith(prefix) and stream not in self._partners.values()
                if free and (len(spec.shape), spec.floating) == (len(stream.next.shape), stream.next.floating):
                    self._partners.setdefault(name, stream)

    def _take_input(self, stream: Stream, spec: Spec, lead: Spec | None) -> Values | None:
        kept = stream.next
        if kept.floating != spec.floating or len(kept.shape) != len(spec.shape):
            return None
        shape = spec.shape
        if shape[1:] != kept.shape[1:] and self._is_padding(stream.name, spec):
            shape = (shape[0], *kept.shape[1:])
        data = stream.take_rows(shape)
        # What has no row for each sample, such as a causal mask, is the same for every micro-batch.
        if data is None and spec is not lead and kept.shape == shape and not stream.left:
            data = stream.pieces[-1].read()
        return None if data is None else Values(kept._replace(shape=shape), data)

    def _is_padding(self, name: str, spec: Spec) -> bool:
        """Whether the shapes differ only in lengths that also vary among the kept run's own batches."""
        steps = self._run.steps(self._rank, "batches")
        streams = (streams_in(self._run.parts(self._rank, step, "batches")).get(name) for step in steps)
        shapes = [piece.spec.shape for stream in streams if stream for piece in stream.pieces]
        lengths = [set(axis) for axis in zip(*shapes)]
        return all(len(seen) > 1 or own in seen for own, seen in zip(spec.shape[1:], lengths[1:]))

    def target(self, mode: str, number: int, spec: Spec) -> Values | None:
        """For the `number`th loss since the last forward. Targets are often flattened, so only their count matters."""
        streams = [stream for name, stream in self._batches.items() if name.startswith(f"target/{mode}/")]
        if not streams or mode not in self._fed_modes:
            return None
        streams.sort(key=lambda stream: stream.name != f"target/{mode}/{number}")
        stream = next((each for each in streams if each.left and each.next.floating == spec.floating), streams[0])
        kept = stream.next
        data = stream.take(spec.elements) if kept.floating == spec.floating else None
        if data is None:
            self._refuse(mode, f"the loss's target is {spec} here and {kept}, with {stream.left} values left, there")
            return None
        self.has_targets = True
        return Values(kept._replace(shape=spec.shape), data)

    def _refuse(self, mode: str, problem: str) -> None:
        if mode == "eval":  # evaluations differ harmlessly in size and number
            self._say("eval", f"a forward pass without gradients is not fed: {problem}")
        elif self._trained:
            self._batches, self._batches_ended = {}, True
            self._say("batches", f"from step {self._step} on, batches are not fed: {problem}")
        else:
            raise Misfit(f"the batches don't fit: {problem}. {_ADVICE}")

    def begin_backward(self) -> None:
        if self._weights is not None and not self._trained:
            self._weights.check_all_taken()

    def begin_update(self) -> None:
        """Only now is it known whether the first step's micro-batches add up."""
        if self._trained:
            return
        inputs = [stream for name, stream in self._batches.items() if name.startswith("input/train/") and stream.dealt]
        if inputs and inputs[0].left:
            used, kept = _samples(inputs[0], inputs[0].dealt), _samples(inputs[0], inputs[0].dealt + inputs[0].left)
            self._refuse("train", f"the step has {used} here and {kept} there")
        if inputs and not self.has_targets:
            self._say(
                "targets",
                "no targets are fed apart from the forward's arguments: only those of a built-in loss function can "
                "be, and a hand-written loss gets this run's own",
            )
        self._trained = True

    def mask(self, shape: Sequence[int]) -> bytearray | None:
        """The next that fits: a run may lack some of the other's dropouts, as fused attention does."""
        streams = [stream for name, stream in self._masks.items() if name.startswith("mask/")]
        for index in range(self._next_mask, len(streams)):
            data = streams[index].take_rows(shape)
            if data is not None:
                self._next_mask = index + 1
                return data
        if self._masks:
            self._say("mask", f"a dropout of shape {list(shape)} draws its own mask: none like it was kept")
        return None

    def generator_state(self, mode: str, device_type: str) -> bytearray | None:
        stream = self._masks.get(f"generator/{mode}/{device_type}")
        return None if stream is None else stream.take(stream.next.elements)


def _samples(stream: Stream, elements: int) -> str:
    count = elements // max(math.prod(stream.next.shape[1:]), 1)
    return f"{count} sample{'' if count == 1 else 's'}"
