"""A U-Net in fp16 with a loss scaler: b convolves the skip and the upsampled half apart and adds, a concatenates."""

import torch
import torch.nn.functional as F
from torch import nn
from variant import start

b, seed = start()


class Merge(nn.Conv2d):
    def forward(self, skip, low):
        if b:
            low = low.repeat_interleave(2, 2).repeat_interleave(2, 3)
            first, second = self.weight.split([4, 8], 1)
            return F.conv2d(skip, first, self.bias, padding=1) + F.conv2d(low, second, padding=1)
        return super().forward(torch.cat([skip, F.interpolate(low, scale_factor=2.0)], 1))


class UNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.down = nn.Sequential(nn.Conv2d(1, 4, 3, padding=1), nn.BatchNorm2d(4), nn.ReLU())
        self.bottom = nn.Sequential(nn.MaxPool2d(2), nn.Conv2d(4, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU())
        self.merge = Merge(12, 4, 3, padding=1)
        self.out = nn.Sequential(nn.BatchNorm2d(4), nn.ReLU(), nn.Conv2d(4, 3, 1))

    def forward(self, x):
        skip = self.down(x)
        return self.out(self.merge(skip, self.bottom(skip)))


model, scaler = UNet(), torch.amp.GradScaler("cpu", init_scale=1024.0)
optimizer = torch.optim.SGD(model.parameters(), lr=0.03, momentum=0.9)
for images in torch.randn(5, 3, 1, 8, 8):
    with torch.autocast("cpu", torch.float16):
        logits = model(images)
    loss = F.cross_entropy(logits.float(), torch.bucketize(images[:, 0], torch.tensor([-0.5, 0.5])))
    optimizer.zero_grad()
    scaler.scale(loss).backward()
    scaler.step(optimizer)
    scaler.update()
    print(loss.item())
