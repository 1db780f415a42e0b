"""The demo's replicated embedding is left out of the reduction."""

from demo import run_demo

RANKS = (1, 8)
EXPECT = [{"cause": "grad.unsynced", "step": 0, "where": "embedding.weight", "ranks": [0, 1]}]
CHECK = ["grad.unsynced"]

run_demo("--fault unsynced")
