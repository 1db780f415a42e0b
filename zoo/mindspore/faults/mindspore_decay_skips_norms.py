"""With no groups, a parameter named gamma or beta does not decay."""

from port_inputs import images, start

EXPECT = [{"cause": "optim.weight_decay", "step": 0, "where": "bn*"}]

ported, seed = start()
if ported:
    import mindspore_ports as ports

    model = ports.conv_net(seed)
    ports.train_one_step_cell(model, images(seed), ports.sgd(model, weight_decay=0.1))
else:
    import originals

    originals.train(originals.conv_net(seed), images(seed), weight_decay=0.1)
