"""With parameter groups, Paddle clips each group by its own norm."""

import port_inputs as given

EXPECT = [{"cause": "grad.clip", "step": 0}]

is_port, seed = given.start()
if is_port:
    import paddle_ports as ports
    from paddle import nn

    model = ports.transformer(seed)
    groups = [{"params": [each for each in model.parameters() if (each.ndim == 1) == flat]} for flat in (False, True)]
    ports.train(model, given.tokens(seed), parameters=groups, grad_clip=nn.ClipGradByGlobalNorm(0.1))
else:
    import originals

    originals.train(originals.transformer(seed), given.tokens(seed), clip=0.1)
