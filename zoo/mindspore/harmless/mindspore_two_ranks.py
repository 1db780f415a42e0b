"""Two ranks of the port, with averaged gradients, against one process of the original."""

from port_inputs import features, start

RANKS = (1, 2)

ported, seed = start()
if ported:
    import mindspore_ports as ports
    from mindspore import nn

    rank, ranks = ports.join_ranks()
    model = ports.mlp(seed)
    reducer = nn.DistributedGradReducer(model.trainable_params(), mean=True, degree=ranks)
    ports.train(model, ports.share(features(seed), rank, ranks), treat=reducer)
else:
    import originals

    originals.train(originals.mlp(seed), features(seed))
