"""A U-Net whose second epoch mirrors the samples: b flips the masks along another axis than the images.

https://github.com/albumentations-team/albumentations/issues/549
"""

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn
from variant import start

EXPECT = [{"cause": "data.values", "step": 3}]

b, seed = start()


class Scans(torch.utils.data.Dataset):
    def __init__(self):
        self.images = np.random.randn(12, 1, 12, 12).astype("float32")
        self.mirror = False

    def __len__(self):
        return len(self.images)

    def __getitem__(self, index):
        image = self.images[index]
        mask = (image > 0.5).astype("float32")
        if self.mirror:
            image, mask = np.flip(image, 2), np.flip(mask, 1 if b else 2)
        return {"image": image.copy(), "mask": mask.copy()}


def block(inputs, outputs):
    return nn.Sequential(nn.Conv2d(inputs, outputs, 3, padding=1, bias=False), nn.BatchNorm2d(outputs), nn.ReLU(True))


class UNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.down, self.bottom, self.merge = block(1, 4), block(4, 8), block(8, 4)
        self.up, self.out = nn.ConvTranspose2d(8, 4, 2, 2), nn.Conv2d(4, 1, 1)

    def forward(self, x):
        skip = self.down(x)
        return self.out(self.merge(torch.cat([skip, self.up(self.bottom(F.max_pool2d(skip, 2)))], 1)))


scans, model, criterion = Scans(), UNet(), nn.BCEWithLogitsLoss()
optimizer = torch.optim.RMSprop(model.parameters(), lr=1e-3, momentum=0.9)
for epoch in range(2):
    scans.mirror = epoch == 1
    for batch in torch.utils.data.DataLoader(scans, batch_size=4, shuffle=True):
        logits, mask = model(batch["image"]), batch["mask"]
        dice = 1 - 2 * (logits.sigmoid() * mask).sum() / (logits.sigmoid().sum() + mask.sum())
        loss = criterion(logits, mask) + dice
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        print(loss.item())
