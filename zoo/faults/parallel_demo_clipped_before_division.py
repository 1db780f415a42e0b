"""The demo's gradients are clipped while they are still the sum over 8 micro-batches."""

from demo import run_demo

RANKS = (1, 8)
EXPECT = [{"cause": "grad.clip", "step": 0}]

run_demo("--fault clip")
