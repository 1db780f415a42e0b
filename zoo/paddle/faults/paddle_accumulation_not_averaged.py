"""The port sums the losses of a step's two batches."""

import port_inputs as given

EXPECT = [{"cause": ["grad.scale", "loss.value"], "step": 0}]

is_port, seed = given.start()
if is_port:
    import paddle_ports as ports

    ports.train(ports.mlp(seed), given.features(seed), accumulate=2)
else:
    import originals

    originals.train(originals.mlp(seed), given.features(seed), accumulate=2)
