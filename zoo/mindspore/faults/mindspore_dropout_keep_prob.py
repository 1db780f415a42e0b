"""Dropout's first argument is the share that stays."""

from port_inputs import features, start

EXPECT = [{"cause": "model.forward", "step": 0, "where": "drop"}]

ported, seed = start()
if ported:
    import mindspore_ports as ports
    from mindspore import nn

    model = ports.mlp(seed)
    model.drop = nn.Dropout(0.1).set_train()
    ports.train(model, features(seed))
else:
    import originals

    originals.train(originals.mlp(seed, dropout=0.1), features(seed))
