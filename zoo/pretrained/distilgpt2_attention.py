"""Eager against fused attention in a trained model."""

from pretrained_models import fine_tune_distilgpt2
from variant import start

changed, seed = start()
fine_tune_distilgpt2(seed, "sdpa" if changed else "eager")
