"""A shuffle with a buffer of two batches stays in the pipeline."""

from port_inputs import features, start

EXPECT = [{"cause": "data.order", "step": [0, 1, 2, 3, 4, 5, 6, 7, 8]}]

ported, seed = start()
if ported:
    import mindspore as ms
    import mindspore_ports as ports

    ms.dataset.config.set_seed(seed)
    ports.train_model(ports.mlp(seed), ports.dataset(features(seed), shuffle=False).shuffle(2))
else:
    import originals

    originals.train(originals.mlp(seed), features(seed))
