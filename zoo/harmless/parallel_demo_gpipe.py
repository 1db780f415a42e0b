"""The demo's 4 stages x 2 shards done right, under GPipe, with dense layers."""

from demo import run_demo

RANKS = (1, 8)

run_demo("--fault none --schedule gpipe --layers dense")
