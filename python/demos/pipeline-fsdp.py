"""4 pipeline stages x 2 shards against one process: one stage's reduced gradients never reach its optimizer.

`ref` trains in one process. `new` starts 8 ranks on this machine, or is one of them under torchrun.
"""

from __future__ import annotations

import argparse
import os
import tempfile
from collections.abc import Iterator
from typing import Any

import torch
import torch._dynamo  # The first optimizer imports it, which takes seconds. Before the fork, that is paid once.
import torch.distributed as dist
from _latent import LENGTH, VOCABULARY, Model, next_token_loss
from torch import Tensor, nn
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.pipelining import PipelineStage, Schedule1F1B, ScheduleGPipe, ScheduleInterleaved1F1B
from torch.distributed.tensor import DTensor
from torch.multiprocessing.spawn import start_processes

STAGES, SHARDS, MICRO_BATCHES, BATCH = 4, 2, 8, 16
LEARNING_RATE = 1e-4
MAX_NORM = 0.25  # Below the gradient's norm, so every step is clipped.
SCHEDULES: dict[str, Any] = {"gpipe": ScheduleGPipe, "1f1b": Schedule1F1B, "interleaved": ScheduleInterleaved1F1B}


def parse(arguments: list[str] | None = None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    add = parser.add_argument
    add("run", choices=["ref", "new"])
    add("--layers", choices=["dense", "experts", "mixed"], default="mixed", help="give both runs the same")
    add("--steps", type=int, default=3, help="optimizer steps")
    add("--seed", type=int, default=0, help="of the weights and the data")
    add("--schedule", choices=SCHEDULES, default="1f1b", help="interleaved makes a stage of each half of a layer")
    add("--batch", choices=["split", "whole"], default="split", help="what each of the two shards is given")
    add(
        "--fault",
        choices=["none", "missing", "unsynced", "clip"],
        default="missing",
        help="one stage drops its reduced gradients; the replicated embedding's gradient isn't reduced, which "
        "matters only if the batch is split; gradients are clipped before they are divided",
    )
    return parser.parse_args(arguments)


def batches(options: argparse.Namespace) -> Iterator[tuple[Tensor, Tensor]]:
    """Counting, from a random start."""
    generator = torch.Generator().manual_seed(options.seed + 1)
    for _ in range(options.steps):
        text = (torch.randint(VOCABULARY, (BATCH, 1), generator=generator) + torch.arange(LENGTH + 1)) % VOCABULARY
        yield text[:, :-1].contiguous(), text[:, 1:].contiguous()


def train_single(options: argparse.Namespace) -> list[Model]:
    model = Model(options.layers, options.seed)
    optimizer = torch.optim.Adam(model.parameters(), lr=LEARNING_RATE)
    losses = []
    for tokens, targets in batches(options):
        loss = next_token_loss(model(tokens), targets)
        loss.backward()  # type: ignore[no-untyped-call]
        nn.utils.clip_grad_norm_(model.parameters(), MAX_NORM)
        optimizer.step()
        optimizer.zero_grad()
        losses.append(f"{loss.item():.4f}")
    print("loss", *losses)
    return [model]


def shard(part: Model, mesh: DeviceMesh) -> None:
    """The embedding stays replicated, so its gradient must be reduced by hand."""
    for layer in part.layers:
        fully_shard(layer, mesh=mesh)
    fully_shard(part, mesh=mesh, ignored_params=None if part.embedding is None else set(part.embedding.parameters()))


def drop_gradient(parameter: Tensor) -> None:
    parameter.grad = None


def clip(gradients: list[Tensor]) -> None:
    """By the norm of the whole model's gradient, in which each replica counts for its share."""
    squares = torch.zeros(())
    for gradient in gradients:
        squares += local(gradient).square().sum() / (1 if isinstance(gradient, DTensor) else SHARDS)
    dist.all_reduce(squares)
    for gradient in gradients:
        local(gradient).mul_((MAX_NORM / (squares.sqrt() + 1e-6)).clamp(max=1.0))


def local(tensor: Tensor) -> Tensor:
    return tensor.to_local() if isinstance(tensor, DTensor) else tensor


def train_parallel(options: argparse.Namespace) -> list[Model]:
    mesh = init_device_mesh("cpu", (STAGES, SHARDS), mesh_dim_names=("stage", "shard"))
    count = 2 * STAGES if options.schedule == "interleaved" else STAGES
    parts, stages = [], []
    for index in range(mesh.get_local_rank("stage"), count, STAGES):
        part = Model(options.layers, options.seed, index, count)
        shard(part, mesh["shard"])
        if options.fault == "missing" and index == count // 2:
            for parameter in part.parameters():
                # FSDP calls this as soon as it has reduced the gradient, so nothing ever sees it attached.
                parameter.register_post_accumulate_grad_hook(drop_gradient)  # type: ignore[no-untyped-call]
        parts.append(part)
        stages.append(PipelineStage(part, index, count, torch.device("cpu"), group=mesh.get_group("stage")))
    schedule = SCHEDULES[options.schedule](
        stages if len(stages) > 1 else stages[0], MICRO_BATCHES, next_token_loss, scale_grads=False
    )
    parameters = [parameter for part in parts for parameter in part.parameters()]
    optimizer = torch.optim.Adam(parameters, lr=LEARNING_RATE)

    losses = []
    for tokens, targets in batches(options):
        if options.batch == "split":
            tokens, targets = (tensor.chunk(SHARDS)[mesh.get_local_rank("shard")] for tensor in (tokens, targets))
        micro_losses: list[Tensor] = []
        inputs = [tokens] if stages[0].is_first else []
        schedule.step(*inputs, target=targets if stages[-1].is_last else None, losses=micro_losses)

        gradients = [parameter.grad for parameter in parameters if parameter.grad is not None]
        for gradient in gradients:
            if not isinstance(gradient, DTensor) and options.fault != "unsynced":
                dist.all_reduce(gradient, dist.ReduceOp.AVG, mesh.get_group("shard"))
        if options.fault == "clip":
            clip(gradients)
        for gradient in gradients:
            gradient.div_(MICRO_BATCHES)
        if options.fault != "clip":
            clip(gradients)
        optimizer.step()
        optimizer.zero_grad()

        if stages[-1].is_last:
            loss = torch.stack(micro_losses).detach().mean()
            dist.all_reduce(loss, dist.ReduceOp.AVG, mesh.get_group("shard"))
            losses.append(f"{loss.item():.4f}")
    if dist.get_rank() == STAGES * SHARDS - 1:
        print("loss", *losses)
    return parts


def run_rank(options: argparse.Namespace, rendezvous: str = "env://") -> None:
    torch.set_num_threads(1)
    dist.init_process_group("gloo", rendezvous, rank=int(os.environ["RANK"]), world_size=STAGES * SHARDS)
    train_parallel(options)
    dist.barrier()  # A rank that leaves early closes connections that others still read.
    dist.destroy_process_group()


def start_rank(rank: int, options: argparse.Namespace, folder: str) -> None:
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE=str(STAGES * SHARDS), GLOO_SOCKET_IFNAME="lo")
    run_rank(options, f"file://{folder}/store")  # A TCP store would listen on every interface.


def main() -> None:
    options = parse()
    if options.run == "ref":
        train_single(options)
    elif "TORCHELASTIC_RUN_ID" in os.environ:
        run_rank(options)
    else:
        with tempfile.TemporaryDirectory() as folder:
            ranks = STAGES * SHARDS
            start_processes(start_rank, (options, folder), ranks, start_method="fork")  # type: ignore[no-untyped-call]


if __name__ == "__main__":
    main()
