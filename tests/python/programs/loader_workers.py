"""Two epochs from a shuffling DataLoader whose two workers add noise through a module of their own."""

import torch
import torch.nn.functional as F
from digest import print_digest
from torch import nn
from torch.utils.data import DataLoader, Dataset


class Augmented(Dataset):
    def __init__(self):
        self.inputs = torch.randn(24, 16)
        self.augment = nn.Dropout(0.2)

    def __len__(self):
        return len(self.inputs)

    def __getitem__(self, index):
        return self.augment(self.inputs[index]), index % 4


if __name__ == "__main__":
    torch.manual_seed(0)
    loader = DataLoader(Augmented(), batch_size=8, shuffle=True, num_workers=2)
    model = nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 4))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for _ in range(2):
        for inputs, labels in loader:
            loss = F.cross_entropy(model(inputs), labels)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
    print_digest(loss, model)
