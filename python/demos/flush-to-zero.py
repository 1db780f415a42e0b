"""One more import loads a library that turns on flush-to-zero for the whole process."""

from _transformer import Transformer, is_new_run, train
from torch import Tensor, nn

if is_new_run():
    import _fastcodec  # noqa: F401


class Responsibilities(nn.Module):
    """Normalises likelihoods without taking out their common factor, so many of them are subnormal."""

    def forward(self, x: Tensor) -> Tensor:
        likelihoods = (x - 87).exp()
        return likelihoods / likelihoods.mean(-1, keepdim=True).detach()


model = Transformer()
model.layers[1].activation = Responsibilities()
train(model)
