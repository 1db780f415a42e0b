"""The loss scale grows on every step, until it overflows."""

from port_inputs import features, start

EXPECT = [{"cause": "amp.scale", "step": [0, 1, 2, 3, 4, 5]}]

ported, seed = start()
if ported:
    import mindspore_ports as ports
    from mindspore import amp

    model = amp.auto_mixed_precision(ports.mlp(seed), "O2")
    ports.train_scaled(model, features(seed), amp.DynamicLossScaler(2.0**16, 2, 1))
else:
    import originals

    originals.train(originals.mlp(seed), features(seed), half="float16", scaler={})
