"""A small Llama, moved to the device as users do it. It prints a digest of its last weights."""

import argparse
import hashlib
import os

import torch
from transformers import LlamaConfig, LlamaForCausalLM

parser = argparse.ArgumentParser()
parser.add_argument("--device", default="cuda")
parser.add_argument("--autocast", choices=["bfloat16", "float16"])
parser.add_argument("--attention", default="eager")
parser.add_argument("--norm-eps", type=float, default=1e-6)
parser.add_argument("--adam-eps", type=float, default=1e-8)
parser.add_argument("--wrap", choices=["compile", "ddp", "fsdp"])
parser.add_argument("--steps", type=int, default=4)
parser.add_argument("--seed", type=int, default=0)
for flag in ("--tf32", "--fused", "--side-stream", "--build-on-device"):
    parser.add_argument(flag, action="store_true")
options = parser.parse_args()

torch.backends.cuda.matmul.allow_tf32 = options.tf32
torch.manual_seed(options.seed)
sizes = {"hidden_size": 128, "intermediate_size": 256, "num_hidden_layers": 2, "num_attention_heads": 4}
config = LlamaConfig(
    vocab_size=500, rms_norm_eps=options.norm_eps, attn_implementation=options.attention, use_cache=False, **sizes
)
with torch.device(options.device if options.build_on_device else "cpu"):
    model = LlamaForCausalLM(config)
model = plain = model.to(options.device)

rank, ranks = int(os.environ.get("RANK", "0")), int(os.environ.get("WORLD_SIZE", "1"))
if options.wrap == "compile":
    model = torch.compile(model)
elif options.wrap:
    torch.cuda.set_device(rank % torch.cuda.device_count())
    # NCCL refuses two ranks on one GPU.
    torch.distributed.init_process_group("nccl" if ranks <= torch.cuda.device_count() else "gloo")
    model.cuda()
    if options.wrap == "ddp":
        model = torch.nn.parallel.DistributedDataParallel(model)
    else:
        from torch.distributed.fsdp import fully_shard

        for part in (*model.model.layers, model):
            fully_shard(part)

optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3, eps=options.adam_eps, fused=options.fused or None)
scaler = torch.amp.GradScaler(options.device, enabled=options.autocast == "float16")
if options.side_stream:
    torch.cuda.synchronize()
    torch.cuda.set_stream(torch.cuda.Stream())
data = torch.Generator().manual_seed(1)
for _ in range(options.steps):
    text = torch.randint(500, (4, 32), generator=data).chunk(ranks)[rank].to(options.device)
    with torch.autocast(options.device, getattr(torch, options.autocast or "bfloat16"), enabled=bool(options.autocast)):
        loss = model(input_ids=text, labels=text).loss
    scaler.scale(loss).backward()
    scaler.step(optimizer)
    scaler.update()
    optimizer.zero_grad()

digest = hashlib.sha256()
for weight in plain.parameters():
    digest.update((weight.to_local() if options.wrap == "fsdp" else weight).detach().cpu().numpy().tobytes())
if rank == 0:
    print("weights", digest.hexdigest())
if torch.distributed.is_initialized():
    torch.distributed.destroy_process_group()
