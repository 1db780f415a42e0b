"""Gradients are summed over the ranks, as they are unless gradients_mean is set."""

from port_inputs import features, start

RANKS = (1, 2)
EXPECT = [{"cause": "grad.scale", "step": 0, "says": "world size"}]

ported, seed = start()
if ported:
    import mindspore_ports as ports
    from mindspore import nn

    rank, ranks = ports.join_ranks()
    model = ports.mlp(seed)
    reducer = nn.DistributedGradReducer(model.trainable_params(), mean=False, degree=ranks)
    ports.train(model, ports.share(features(seed), rank, ranks), treat=reducer)
else:
    import originals

    originals.train(originals.mlp(seed), features(seed))
