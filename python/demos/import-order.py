"""Two imports are swapped, and each package brings its own copy of one shared library."""

from _transformer import Transformer, is_new_run, train

# isort: off
if is_new_run():
    import _arrays
    import _layers
else:
    import _layers
    import _arrays  # noqa: F401

model = Transformer()
model.layers[1].activation = _layers.Swish()
train(model)
