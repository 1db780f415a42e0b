"""The adapter for PyTorch. `hooks` is its way in."""
