"""An MLP, trained by Model.train in graph mode, where a whole step is one compiled graph."""

from port_inputs import features, start

ported, seed = start()
if ported:
    import mindspore as ms
    import mindspore_ports as ports

    ms.set_context(mode=ms.GRAPH_MODE)
    model = ports.mlp(seed)
    ports.train_model(model, ports.dataset(features(seed), shuffle=False), ports.sgd(model, momentum=0.9))
else:
    import originals

    originals.train(originals.mlp(seed), features(seed), momentum=0.9)
