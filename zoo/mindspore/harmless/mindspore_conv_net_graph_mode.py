"""A conv net with BatchNorm under TrainOneStepCell in graph mode."""

from port_inputs import images, start

ported, seed = start()
if ported:
    import mindspore as ms
    import mindspore_ports as ports

    ms.set_context(mode=ms.GRAPH_MODE)
    ports.train_one_step_cell(ports.conv_net(seed), images(seed))
else:
    import originals

    originals.train(originals.conv_net(seed), images(seed))
