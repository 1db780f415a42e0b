"""Nothing calls set_train, so BatchNorm uses its running statistics."""

from port_inputs import images, start

EXPECT = [{"cause": "model.mode", "step": 0}]

ported, seed = start()
if ported:
    import mindspore_ports as ports

    ports.train(ports.conv_net(seed).set_train(False), images(seed))
else:
    import originals

    originals.train(originals.conv_net(seed), images(seed))
