"""The demo's 4 stages x 2 shards done right, under 1F1B, with dense and expert layers."""

from demo import run_demo

RANKS = (1, 8)

run_demo("--fault none")
