"""Three sound trainings of 1,000 steps on real text, Python's own library. `check` must find each healthy.

python zoo/long.py
"""

from __future__ import annotations

import itertools
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import nn

TRAINDIFF = Path(sys.executable).with_name("traindiff")
STEPS = 1000
FILES = ("argparse", "datetime", "difflib", "inspect", "pickle", "subprocess", "tarfile", "turtle")


def snippets(length: int) -> torch.utils.data.TensorDataset:
    """Runs of bytes, each with the number of its file."""
    texts = [torch.tensor(list(Path(os.__file__).with_name(f"{name}.py").read_bytes())) for name in FILES]
    rows = [text[: len(text) // length * length].view(-1, length) for text in texts]
    labels = [torch.full([len(each)], index) for index, each in enumerate(rows)]
    return torch.utils.data.TensorDataset(torch.cat(rows), torch.cat(labels))


def epochs(data: torch.utils.data.Dataset, batch: int) -> itertools.islice[list[torch.Tensor]]:
    loader = torch.utils.data.DataLoader(data, batch, shuffle=True)
    return itertools.islice(itertools.chain.from_iterable(itertools.repeat(loader)), STEPS)


def llama() -> None:
    """Under Hugging Face's Trainer, with a warm-up, a cosine schedule and clipping."""
    import transformers

    sizes = {"hidden_size": 48, "intermediate_size": 96, "num_hidden_layers": 2, "num_attention_heads": 2}
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=256, **sizes))
    schedule = {"learning_rate": 3e-3, "warmup_steps": 50, "lr_scheduler_type": "cosine", "max_steps": STEPS}
    arguments = transformers.TrainingArguments("out", save_strategy="no", report_to=[], use_cpu=True, **schedule)
    data = [{"input_ids": text, "labels": text} for text, _ in snippets(48)]
    transformers.Trainer(model, arguments, train_dataset=data).train()


def lstm() -> None:
    """Small batches and dropout, so a noisy loss."""
    model = nn.ModuleList(
        [nn.Embedding(256, 24), nn.LSTM(24, 64, batch_first=True), nn.Dropout(0.2), nn.Linear(64, 256)]
    )
    optimizer = torch.optim.RMSprop(model.parameters(), lr=3e-3)
    for text, _ in epochs(snippets(33), 4):
        logits = model[3](model[2](model[1](model[0](text[:, :-1]))[0]))
        optimizer.zero_grad()
        F.cross_entropy(logits.flatten(0, 1), text[:, 1:].flatten()).backward()
        optimizer.step()


def convolution() -> None:
    """Says which file a snippet is from, in bfloat16, over several epochs, with evaluations."""
    layers = [nn.Conv1d(24, 32, 5), nn.BatchNorm1d(32), nn.ReLU(), nn.AdaptiveMaxPool1d(1), nn.Flatten()]
    embedding, model = nn.Embedding(256, 24), nn.Sequential(*layers, nn.Linear(32, len(FILES)))
    optimizer = torch.optim.SGD([*embedding.parameters(), *model.parameters()], lr=0.1, momentum=0.9)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.1, total_steps=STEPS)
    data, held_out = torch.utils.data.random_split(snippets(128), [0.95, 0.05])
    for step, (text, labels) in enumerate(epochs(data, 32)):
        with torch.autocast("cpu"):
            loss = F.cross_entropy(model.train()(embedding(text).mT), labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
        if step % 100 == 0:
            with torch.no_grad():
                model.eval()(embedding(held_out[:][0]).mT)


TRAININGS = {"llama": llama, "lstm": lstm, "convolution": convolution}


def is_healthy(name: str) -> bool:
    with tempfile.TemporaryDirectory() as folder:
        record = [TRAINDIFF, "record", "--strict", "-o", "run", "--", sys.executable, Path(__file__).resolve(), name]
        subprocess.run(
            record, cwd=folder, stdout=subprocess.DEVNULL, check=True, env=os.environ | {"TQDM_DISABLE": "1"}
        )
        report = json.loads(
            subprocess.run([TRAINDIFF, "check", "--json", "run"], cwd=folder, capture_output=True).stdout
        )
    print(name, report["verdict"], *(finding["summary"] for finding in report["findings"]))
    return report["verdict"] == "healthy"


if __name__ == "__main__":
    if len(sys.argv) > 1:
        torch.manual_seed(0)
        torch.set_num_threads(1)
        TRAININGS[sys.argv[1]]()
    else:
        sys.exit(sum(not is_healthy(name) for name in TRAININGS))
