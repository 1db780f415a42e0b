"""The loss scale starts at DynamicLossScaleManager's 2^24, so the first steps overflow and are skipped."""

from port_inputs import features, start

EXPECT = [{"cause": "amp.scale", "step": 0}]

ported, seed = start()
if ported:
    import mindspore_ports as ports
    from mindspore import amp

    model = amp.auto_mixed_precision(ports.mlp(seed), "O2")
    ports.train_scaled(model, features(seed), amp.DynamicLossScaler(2.0**24, 2, 2000))
else:
    import originals

    originals.train(originals.mlp(seed), features(seed), half="float16", scaler={"init_scale": 1024.0})
