"""The port's images are normalised with another mean and deviation."""

import numpy as np
import port_inputs as given

EXPECT = [{"cause": "data.values", "step": 0}]

is_port, seed = given.start()
if is_port:
    import paddle
    import paddle_ports as ports

    normalize = paddle.vision.transforms.Normalize([0.5] * 3, [0.5] * 3)
    batches = [(np.stack([normalize(image) for image in images]), targets) for images, targets in given.images(seed)]
    ports.train(ports.conv_net(seed), batches)
else:
    import originals

    originals.train(originals.conv_net(seed), given.images(seed))
