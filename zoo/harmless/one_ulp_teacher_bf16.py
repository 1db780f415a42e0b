"""A teacher that is an average of the student makes the targets, so they carry the student's rounding."""

import copy

import torch
import torch.nn.functional as F
from batches import vectors
from models import MLP, nudge_by_one_ulp
from variant import start

changed, seed = start()
student = MLP(torch.nn.GELU)
if changed:
    nudge_by_one_ulp(student, seed)
teacher = copy.deepcopy(student).requires_grad_(False)
optimizer = torch.optim.AdamW(student.parameters(), lr=3e-3)
for inputs, _ in vectors(seed, steps=25):
    with torch.autocast("cpu", torch.bfloat16):
        with torch.no_grad():
            targets = teacher(inputs)
        outputs = student(inputs + 0.1 * torch.randn_like(inputs))
    optimizer.zero_grad()
    F.mse_loss(outputs.float(), targets.float()).backward()
    optimizer.step()
    for average, weight in zip(teacher.parameters(), student.parameters(), strict=True):
        average.lerp_(weight.detach(), 0.1)
