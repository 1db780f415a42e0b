"""The Hugging Face Trainer, with two micro-batches in each step."""

import tempfile

import torch
from digest import print_digest
from transformers import LlamaConfig, LlamaForCausalLM, PrinterCallback, Trainer, TrainingArguments, set_seed

set_seed(0)
config = LlamaConfig(vocab_size=64, hidden_size=32, intermediate_size=48, num_hidden_layers=1, num_attention_heads=4)
model = LlamaForCausalLM(config)
dataset = [{"input_ids": tokens, "labels": tokens} for tokens in torch.randint(64, (16, 12))]
with tempfile.TemporaryDirectory() as output:
    arguments = TrainingArguments(
        output,
        max_steps=4,
        per_device_train_batch_size=2,
        gradient_accumulation_steps=2,
        learning_rate=1e-3,
        save_strategy="no",
        report_to="none",
        disable_tqdm=True,
        use_cpu=True,
    )
    trainer = Trainer(model, arguments, train_dataset=dataset)
    trainer.remove_callback(PrinterCallback)  # It prints timings.
    result = trainer.train()
print_digest(result.training_loss, model)
