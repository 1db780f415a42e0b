"""The port takes each batch in two halves."""

import numpy as np
import port_inputs as given

is_port, seed = given.start()
if is_port:
    import paddle_ports as ports

    halves = [
        half for batch in given.features(seed) for half in zip(*(np.split(each, 2) for each in batch), strict=True)
    ]
    ports.train(ports.mlp(seed), halves, accumulate=2, criterion=lambda *pair: ports.cross_entropy(*pair) / 2)
else:
    import originals

    originals.train(originals.mlp(seed), given.features(seed))
