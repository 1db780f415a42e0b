"""The decoder cut into pipeline stages, and a loop for PyTorch's schedules."""

import torch
from batches import LENGTH, VOCABULARY
from decoder import WIDTH, Attention, Block, Decoder, FeedForward
from job import WORLD, adamw, finish
from loops import cross_entropy
from torch import nn
from torch.distributed.pipelining import PipelineStage
from torch.distributed.pipelining.schedules import PipelineScheduleSingle

MICRO_BATCHES = 4


def deep_decoder(attention=Attention, dropout=0.0):
    """Four blocks, for four stages."""
    model = Decoder(attention, dropout=dropout)
    model.blocks.extend(Block(attention, FeedForward, nn.LayerNorm, dropout) for _ in range(2))
    return model


def tied_decoder():
    model = Decoder()
    model.embed.weight = model.head.weight
    return model


class Stage(nn.Module):
    """Part `index` of `count`. Its blocks are numbered from 0, unless it keeps the whole model's names."""

    def __init__(self, model, index, count=WORLD, *, global_names=False):
        super().__init__()
        self.index, self.count = index, count
        self.first, self.last = index == 0, index == count - 1
        if self.first:
            self.embed, self.position = model.embed, model.position
        size = len(model.blocks) // count
        own = range(index * size, (index + 1) * size)
        self.blocks = nn.ModuleDict({str(i if global_names else i - own.start): model.blocks[i] for i in own})
        if self.last:
            self.norm, self.head = model.norm, model.head

    def embed_tokens(self, tokens):
        return self.embed(tokens) + self.position(torch.arange(tokens.size(1)))

    def forward(self, x):
        if self.first:
            x = self.embed_tokens(x)
        for block in self.blocks.values():
            x = block(x)
        return self.head(self.norm(x)) if self.last else x


def examples(part, samples):
    """A stage's input and output for a micro-batch of that many samples."""
    text = torch.zeros(samples, LENGTH, dtype=torch.long)
    hidden, logits = (torch.zeros(samples, LENGTH, size, requires_grad=True) for size in (WIDTH, VOCABULARY))
    return {"input_args": text if part.first else hidden, "output_args": logits if part.last else hidden}


def schedule_of(kind, parts, group=None, criterion=cross_entropy, samples=None, **options):
    """Unless it is told a micro-batch's `samples`, PyTorch learns the shapes from one more pass, on made-up inputs."""
    stages = []
    for part in parts:
        inner = getattr(part, "module", part)
        shapes = examples(inner, samples) if samples else {}
        stages.append(PipelineStage(part, inner.index, inner.count, torch.device("cpu"), group=group, **shapes))
    single = issubclass(kind, PipelineScheduleSingle)
    schedule = kind(stages[0] if single else stages, MICRO_BATCHES, criterion, **options)
    first, last = any(stage.is_first for stage in stages), any(stage.is_last for stage in stages)

    def forward_and_backward(inputs, targets):
        schedule.step(*([inputs] if first else []), target=targets if last else None)

    return forward_and_backward


def train_stages(kind, parts, batches, optimizer=adamw, *, before_update=(), **options):
    """`parts` are this rank's stages, and `kind` is the schedule's class."""
    forward_and_backward = schedule_of(kind, parts, **options)
    parameters = [parameter for part in parts for parameter in part.parameters()]
    optimizer = optimizer(parameters)
    for batch in batches:
        forward_and_backward(*batch)
        for function in before_update:
            function(parameters)
        optimizer.step()
        optimizer.zero_grad()
    finish(*parts)
