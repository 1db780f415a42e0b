"""A PyTorch training is ported to MindSpore line by line, with every default left alone."""

from __future__ import annotations

import argparse
from typing import Any

import numpy as np

BATCH, STEPS, SIDE, WIDTH, CLASSES = 8, 10, 9, 16, 4


def samples() -> list[tuple[Any, int]]:
    """Noisy images whose brightness gives their class."""
    random = np.random.default_rng(0)
    labels = random.integers(CLASSES, size=BATCH * STEPS).tolist()
    return [(random.normal(label / 2, 1, (3, SIDE, SIDE)).astype(np.float32), label) for label in labels]


def original() -> None:
    import torch
    from torch import nn

    class Net(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.conv = nn.Conv2d(3, WIDTH, 3, stride=2)
            self.activation = nn.GELU()
            self.batch_norm = nn.BatchNorm2d(WIDTH)
            self.layer_norm = nn.LayerNorm([WIDTH])
            self.dropout = nn.Dropout(0.1)
            self.head = nn.Linear(WIDTH, CLASSES)

        def forward(self, images: Any) -> Any:
            x = self.batch_norm(self.activation(self.conv(images))).mean((2, 3))
            return self.head(self.dropout(self.layer_norm(x)))

    torch.manual_seed(0)
    model = Net()
    criterion = nn.CrossEntropyLoss()
    optimizer = torch.optim.AdamW(model.parameters(), 1e-2)
    loader: Any = torch.utils.data.DataLoader(samples(), BATCH)  # type: ignore[arg-type]

    losses = []
    for images, labels in loader:
        loss = criterion(model(images), labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(f"{loss.item():.4f}")
    print("loss", *losses)


def port() -> None:
    import mindspore as ms
    from mindspore import nn

    class Net(nn.Cell):  # type: ignore[misc]
        def __init__(self) -> None:
            super().__init__()
            self.conv = nn.Conv2d(3, WIDTH, 3, stride=2)
            self.activation = nn.GELU()
            self.batch_norm = nn.BatchNorm2d(WIDTH)
            self.layer_norm = nn.LayerNorm([WIDTH])
            self.dropout = nn.Dropout(0.1)
            self.head = nn.Dense(WIDTH, CLASSES)

        def construct(self, images: Any) -> Any:
            x = self.batch_norm(self.activation(self.conv(images))).mean((2, 3))
            return self.head(self.dropout(self.layer_norm(x)))

    ms.set_seed(0)
    model = Net()
    criterion = nn.CrossEntropyLoss()
    optimizer = nn.AdamWeightDecay(model.trainable_params(), 1e-2)
    loader = ms.dataset.GeneratorDataset(samples(), ["images", "labels"]).batch(BATCH)

    def loss_of(images: Any, labels: Any) -> Any:
        return criterion(model(images), labels.astype(ms.int32))

    loss_and_gradients = ms.value_and_grad(loss_of, None, model.trainable_params())
    losses = []
    for images, labels in loader:
        loss, gradients = loss_and_gradients(images, labels)
        optimizer(gradients)
        losses.append(f"{loss.item():.4f}")
    print("loss", *losses)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", choices=["ref", "new"])
    {"ref": original, "new": port}[parser.parse_args().run]()
