"""A small training that can be launched, spread over ranks and broken in the ways that the launchers' tests need."""

import argparse
import contextlib
import os
import signal
import tempfile

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn

STEPS = 4


def layers(options):
    torch.manual_seed(options.seed)
    return nn.Sequential(nn.Linear(6, 6), nn.Tanh(), nn.Linear(6, 6), nn.Linear(6, 6), nn.Linear(6, 6))


def batch(step, options, rank=0):
    generator = torch.Generator().manual_seed(1000 * options.seed + 10 * step + rank)
    return torch.randn(2, 4, 6, generator=generator)


def plain(options):
    """With no optimizer, whose import takes seconds."""
    model = layers(options)
    start = 0
    if options.crash and os.environ["TORCHELASTIC_RESTART_COUNT"] == "1":
        start = 2
        model.load_state_dict(torch.load(f"{options.crash}{os.environ['RANK']}"))
    for step in range(start, STEPS):
        if options.crash and step == 2:
            torch.save(model.state_dict(), f"{options.crash}{os.environ['RANK']}")
        inputs, targets = batch(step, options)
        loss = F.mse_loss(model(inputs), targets)
        if options.crash and step == 3 and start == 0:
            dist.barrier()
            if dist.get_rank() == 1:
                os.kill(os.getpid(), signal.SIGKILL)
            signal.pause()
        model.zero_grad()
        loss.backward()
        with torch.no_grad():
            for parameter in model.parameters():
                parameter -= 0.1 * parameter.grad


def sharded(options):
    from torch.distributed.fsdp import fully_shard

    model = fully_shard(layers(options), mesh=dist.device_mesh.init_device_mesh("cpu", (dist.get_world_size(),)))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for step in range(STEPS):
        inputs, targets = batch(step, options, dist.get_rank())
        optimizer.zero_grad()
        F.mse_loss(model(inputs), targets).backward()
        optimizer.step()


def pipeline(options):
    """Each of two ranks has two of the four stages."""
    rank, whole = dist.get_rank(), layers(options)
    stages = [whole[:2], whole[2:3], whole[3:4], whole[4:]][rank::2]
    optimizer = torch.optim.SGD([parameter for stage in stages for parameter in stage.parameters()], lr=0.1)

    def receive():
        dist.recv(values := torch.empty(4, 6), 1 - rank)
        return values

    for step in range(STEPS):
        inputs, targets = batch(step, options)
        optimizer.zero_grad()
        passes = []
        for number, stage in zip((rank, rank + 2), stages):
            given = inputs if number == 0 else receive().requires_grad_()
            passes.append((number, given, result := stage(given)))
            if number < 3:
                dist.send(result.detach(), 1 - rank)
        for number, given, result in reversed(passes):
            if number == 3:
                F.mse_loss(result, targets).backward()
            else:
                result.backward(receive())
            if number > 0:
                dist.send(given.grad, 1 - rank)
        optimizer.step()


def gan(options):
    critic, generator = layers(options), nn.Linear(6, 6)
    optimizers = {model: torch.optim.SGD(model.parameters(), lr=0.1) for model in (critic, generator)}
    for step in range(STEPS):
        inputs = batch(step, options)[0]
        critic(generator(inputs) if step % 2 else inputs).mean().backward()
        optimizers[generator if step % 2 else critic].step()


def work(rank, options, meeting):
    with contextlib.ExitStack() as block:
        for action in options.actions:
            if action == "init" and meeting:
                dist.init_process_group("gloo", f"file://{meeting}/store", rank=rank, world_size=2)
            elif action == "init":
                # torchrun's store outlives a restart, and with it the addresses of the dead workers.
                store, rank, size = next(dist.rendezvous("env://"))
                store = dist.PrefixStore(os.environ["TORCHELASTIC_RESTART_COUNT"], store)
                dist.init_process_group("gloo", store=store, rank=rank, world_size=size)
            elif action == "barrier":
                dist.barrier()
            elif action == "destroy":
                dist.barrier()
                dist.destroy_process_group()
            elif action == "block":
                block.close()
                block.enter_context(__import__("traindiff").record(options.block, force=options.force))
            else:
                globals()[action](options)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("actions", nargs="+")
    parser.add_argument("--start", choices=["fork", "spawn"], help="start two ranks, with no variables")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--crash", help="where to put checkpoints; the first attempt dies in step 3")
    parser.add_argument("--block", help="the folder of `traindiff.record`")
    parser.add_argument("--force", action="store_true")
    arguments = parser.parse_args()
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    if arguments.start:
        with tempfile.TemporaryDirectory() as folder:
            torch.multiprocessing.start_processes(work, (arguments, folder), 2, start_method=arguments.start)
    else:
        work(0, arguments, None)
