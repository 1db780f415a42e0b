"""SoftmaxCrossEntropyWithLogits gives a loss for each sample, and value_and_grad sums them."""

from port_inputs import features, start

EXPECT = [{"cause": ["loss.value", "grad.scale"], "step": 0}]

ported, seed = start()
if ported:
    import mindspore_ports as ports
    from mindspore import nn

    ports.train(ports.mlp(seed), features(seed), criterion=nn.SoftmaxCrossEntropyWithLogits(sparse=True))
else:
    import originals

    originals.train(originals.mlp(seed), features(seed))
