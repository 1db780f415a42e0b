"""The port's attention has other heads. PyTorch's is one module with a fused projection, and Paddle's calls four."""

import numpy as np
import port_inputs as given

EXPECT = [{"cause": "model.forward", "step": 0, "where": "", "says": "num_heads"}]

is_port, seed = given.start()
random = np.random.default_rng(seed)
weights = random.standard_normal((4, 8, 8), np.float32) / 3
values = random.standard_normal((2, 5, 8), np.float32)
if is_port:
    import paddle as framework

    model = framework.nn.MultiHeadAttention(8, 4, bias_attr=False)
    for layer, weight in zip((model.q_proj, model.k_proj, model.v_proj, model.out_proj), weights, strict=True):
        layer.weight.set_value(weight.T.copy())
    x = framework.to_tensor(values)
    output = model(x, x, x)
else:
    import torch as framework

    model = framework.nn.MultiheadAttention(8, 2, bias=False, batch_first=True)
    model.in_proj_weight.data = framework.tensor(np.concatenate(weights[:3]))
    model.out_proj.weight.data = framework.tensor(weights[3])
    x = framework.tensor(values)
    output, _ = model(x, x, x)
loss = output.square().mean()
loss.backward()
print(loss.item())
