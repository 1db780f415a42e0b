"""The demo's 4 stages x 2 shards, where each shard is given the whole batch."""

from demo import run_demo

RANKS = (1, 8)
CHECK = ["data.duplicate"]

run_demo("--fault none --batch whole")
