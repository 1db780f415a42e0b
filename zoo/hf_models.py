"""Two-layer Llama and GPT-2 from transformers, and a loop that uses their own loss."""

import torch
from batches import LENGTH, VOCABULARY
from transformers import GPT2Config, GPT2LMHeadModel, LlamaConfig, LlamaForCausalLM

SHARED = {"vocab_size": VOCABULARY, "use_cache": False, "bos_token_id": 1, "eos_token_id": 2}


def llama(**options):
    sizes = {"hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2, "num_attention_heads": 4}
    return LlamaForCausalLM(LlamaConfig(**SHARED | sizes | {"num_key_value_heads": 2} | options))


def gpt2(**options):
    sizes = {"n_embd": 64, "n_layer": 2, "n_head": 4, "n_positions": LENGTH}
    no_dropout = {"attn_pdrop": 0.0, "embd_pdrop": 0.0, "resid_pdrop": 0.0}
    return GPT2LMHeadModel(GPT2Config(**SHARED | sizes | no_dropout | options))


def train_lm(model, batches, optimizer=None, autocast=None):
    optimizer = optimizer or torch.optim.AdamW(model.parameters(), lr=1e-3)
    for text, _ in batches:
        with torch.autocast("cpu", autocast, enabled=autocast is not None):
            loss = model(input_ids=text, labels=text).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
