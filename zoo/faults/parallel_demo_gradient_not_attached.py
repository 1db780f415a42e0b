"""In the third of the demo's stages, the reduced gradients are never attached to the sharded parameters."""

from demo import run_demo

RANKS = (1, 8)
EXPECT = [{"cause": "grad.missing", "step": 0, "where": "layers.2.*", "ranks": [4, 5], "says": "in layers.2."}]

run_demo("--fault missing")
