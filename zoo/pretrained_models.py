"""Fine-tuning of real pretrained models, whose weights and activations have outliers that tiny models lack."""

import pydoc_data.topics

import torch
import torch.nn.functional as F
from transformers import AutoModelForCausalLM, AutoTokenizer, ResNetForImageClassification

STEPS = 20


def fine_tune_distilgpt2(seed, attention="eager", dtype=torch.float32, steps=STEPS):
    """On passages of Python's own reference manual."""
    name = "distilbert/distilgpt2"
    no_dropout = {"attn_pdrop": 0.0, "embd_pdrop": 0.0, "resid_pdrop": 0.0}
    model = AutoModelForCausalLM.from_pretrained(name, attn_implementation=attention, dtype=dtype, **no_dropout).train()
    topics = sorted(text for text in pydoc_data.topics.topics.values() if len(text) > 1000)
    tokenizer = AutoTokenizer.from_pretrained(name)
    optimizer = torch.optim.AdamW(model.parameters(), lr=5e-5, fused=True)
    for step in range(steps):
        passages = [topics[(seed * 7 + 2 * step + row) % len(topics)][200:1000] for row in range(2)]
        text = tokenizer(passages, max_length=32, truncation=True, return_tensors="pt").input_ids
        model(input_ids=text, labels=text, use_cache=False).loss.backward()
        optimizer.step()
        optimizer.zero_grad()


def fine_tune_resnet(layout=torch.contiguous_format):
    """On smooth random pictures, with a new head."""
    model = ResNetForImageClassification.from_pretrained(
        "microsoft/resnet-50", num_labels=10, ignore_mismatched_sizes=True
    )
    model.train().to(memory_format=layout)
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3, momentum=0.9, weight_decay=1e-4)
    for _ in range(STEPS):
        pictures = F.interpolate(torch.randn(4, 3, 8, 8), size=64, mode="bicubic")
        model(pixel_values=pictures.contiguous(memory_format=layout), labels=torch.randint(10, (4,))).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
