"""The learning rate is twice as large, inside a compiled step."""

from port_inputs import features, start

EXPECT = [{"cause": "optim.lr", "step": 0, "where": "*"}]

ported, seed = start()
if ported:
    import mindspore as ms
    import mindspore_ports as ports

    ms.set_context(mode=ms.GRAPH_MODE)
    model = ports.mlp(seed)
    ports.train_one_step_cell(model, features(seed), ports.sgd(model, 0.02))
else:
    import originals

    originals.train(originals.mlp(seed), features(seed))
