"""Gradients are clipped while they still carry the loss scale."""

from port_inputs import features, start

EXPECT = [{"cause": "grad.clip", "step": 0}]

ported, seed = start()
if ported:
    import mindspore_ports as ports
    from mindspore import amp, ops

    scaler = amp.DynamicLossScaler(1024.0, 2, 2000)

    def clip_and_unscale(gradients):
        return scaler.unscale(ops.clip_by_global_norm(gradients, 0.5))

    ports.train_scaled(ports.mlp(seed), features(seed), scaler, clip_and_unscale)
else:
    import originals

    originals.train(originals.mlp(seed), features(seed), clip=0.5, scaler={"init_scale": 1024.0})
