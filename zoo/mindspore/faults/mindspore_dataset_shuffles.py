"""A dataset shuffles unless it is told not to."""

from port_inputs import features, start

EXPECT = [{"cause": "data.order", "step": 0}]

ported, seed = start()
if ported:
    import mindspore as ms
    import mindspore_ports as ports

    ms.dataset.config.set_seed(seed)
    ports.train_model(ports.mlp(seed), ports.dataset(features(seed)))
else:
    import originals

    originals.train(originals.mlp(seed), features(seed))
