"""The demo's 4 x 2 ranks done right, with expert layers. Each rank holds two stages of half a layer."""

from demo import run_demo

RANKS = (1, 8)

run_demo("--fault none --schedule interleaved --layers experts")
