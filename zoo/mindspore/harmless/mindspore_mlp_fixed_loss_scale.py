"""Model.train multiplies the loss by a fixed scale, and the optimizer divides it out."""

from port_inputs import features, start

ported, seed = start()
if ported:
    import mindspore_ports as ports
    from mindspore import amp

    model = ports.mlp(seed)
    manager = amp.FixedLossScaleManager(128.0, drop_overflow_update=False)
    samples = ports.dataset(features(seed), shuffle=False)
    ports.train_model(model, samples, ports.sgd(model, loss_scale=128.0), loss_scale_manager=manager)
else:
    import originals

    originals.train(originals.mlp(seed), features(seed))
