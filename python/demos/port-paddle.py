"""A line-by-line PaddlePaddle port of a PyTorch conv net, with every default left alone.

`ref` is the original and `new` the port. Each imports only its own framework. Nothing here knows about traindiff.
"""

import argparse

import numpy as np

SAMPLES, BATCH, SIDE, CHANNELS, CLASSES = 80, 8, 8, 6, 5

random = np.random.default_rng(0)
IMAGES = random.standard_normal((SAMPLES, 3, SIDE, SIDE), np.float32)
LABELS = random.integers(CLASSES, size=SAMPLES)


def original() -> list[float]:
    import torch
    from torch import nn
    from torch.utils.data import DataLoader, TensorDataset

    class Net(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.conv = nn.Conv2d(3, CHANNELS, 3, padding=1, bias=False)
            self.norm = nn.BatchNorm2d(CHANNELS, momentum=0.1)
            self.act = nn.GELU()
            self.pool = nn.AvgPool2d(3, stride=2, padding=1)
            self.drop = nn.Dropout(0.2)
            self.head = nn.Linear(CHANNELS * (SIDE // 2) ** 2, CLASSES)

        def forward(self, images: torch.Tensor) -> torch.Tensor:
            features = self.pool(self.act(self.norm(self.conv(images))))
            logits: torch.Tensor = self.head(self.drop(features.flatten(1)))
            return logits

    torch.manual_seed(0)
    np.random.seed(0)
    model = Net()
    loader = DataLoader(TensorDataset(torch.tensor(IMAGES), torch.tensor(LABELS)), batch_size=BATCH, shuffle=True)
    criterion = nn.CrossEntropyLoss()
    optimizer = torch.optim.Adagrad(model.parameters(), lr=0.01)
    losses = []
    for images, labels in loader:
        loss = criterion(model(images), labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


def port() -> list[float]:
    import paddle
    from paddle import nn
    from paddle.io import DataLoader, TensorDataset

    class Net(nn.Layer):
        def __init__(self) -> None:
            super().__init__()
            self.conv = nn.Conv2D(3, CHANNELS, 3, padding=1, bias_attr=False)
            self.norm = nn.BatchNorm2D(CHANNELS, momentum=0.1)
            self.act = nn.GELU()
            self.pool = nn.AvgPool2D(3, stride=2, padding=1)
            self.drop = nn.Dropout(0.2)
            self.head = nn.Linear(CHANNELS * (SIDE // 2) ** 2, CLASSES)

        def forward(self, images: paddle.Tensor) -> paddle.Tensor:
            features = self.pool(self.act(self.norm(self.conv(images))))
            logits: paddle.Tensor = self.head(self.drop(features.flatten(1)))
            return logits

    paddle.seed(0)
    np.random.seed(0)
    model = Net()
    samples = TensorDataset([paddle.to_tensor(IMAGES), paddle.to_tensor(LABELS)])
    loader = DataLoader(samples, batch_size=BATCH, shuffle=True)
    criterion = nn.CrossEntropyLoss()
    optimizer = paddle.optimizer.Adagrad(parameters=model.parameters(), learning_rate=0.01)
    losses = []
    for images, labels in loader:
        loss = criterion(model(images), labels)
        optimizer.clear_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


parser = argparse.ArgumentParser()
parser.add_argument("run", choices=["ref", "new"])
train = port if parser.parse_args().run == "new" else original
print("loss", *(f"{loss:.4f}" for loss in train()))
