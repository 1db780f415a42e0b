"""The port's loader shuffles, as Model.fit does by default, and the original's doesn't."""

import numpy as np
import port_inputs as given

EXPECT = [{"cause": "data.order", "step": 0}]

is_port, seed = given.start()
if is_port:
    import paddle
    import paddle_ports as ports

    np.random.seed(seed)
    columns = [paddle.to_tensor(np.concatenate(column)) for column in zip(*given.features(seed), strict=True)]
    loader = paddle.io.DataLoader(paddle.io.TensorDataset(columns), batch_size=given.BATCH, shuffle=True)
    ports.train(ports.mlp(seed), loader)
else:
    import originals

    originals.train(originals.mlp(seed), given.features(seed))
