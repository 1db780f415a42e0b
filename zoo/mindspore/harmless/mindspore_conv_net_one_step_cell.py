"""A conv net with BatchNorm under TrainOneStepCell. A group makes its norms decay too."""

from port_inputs import images, start

ported, seed = start()
if ported:
    import mindspore_ports as ports
    from mindspore import nn

    model = ports.conv_net(seed)
    optimizer = nn.SGD([{"params": model.trainable_params(), "weight_decay": 0.01}], 0.01)
    ports.train_one_step_cell(model, images(seed), optimizer)
else:
    import originals

    originals.train(originals.conv_net(seed), images(seed), weight_decay=0.01)
