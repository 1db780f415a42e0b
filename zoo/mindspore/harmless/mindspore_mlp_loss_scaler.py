"""Float16, with a loss scale that grows every third step."""

from port_inputs import features, start

ported, seed = start()
if ported:
    import mindspore_ports as ports
    from mindspore import amp

    model = amp.auto_mixed_precision(ports.mlp(seed), "O2")
    ports.train_scaled(model, features(seed), amp.DynamicLossScaler(256.0, 2, 3))
else:
    import originals

    originals.train(
        originals.mlp(seed), features(seed), half="float16", scaler={"init_scale": 256.0, "growth_interval": 3}
    )
