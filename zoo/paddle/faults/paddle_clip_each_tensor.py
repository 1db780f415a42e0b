"""ClipGradByNorm clips each tensor by its own norm. clip_grad_norm_ is ClipGradByGlobalNorm."""

import port_inputs as given

EXPECT = [{"cause": "grad.clip", "step": 0}]

is_port, seed = given.start()
if is_port:
    import paddle_ports as ports
    from paddle import nn

    ports.train(ports.transformer(seed), given.tokens(seed), grad_clip=nn.ClipGradByNorm(0.1))
else:
    import originals

    originals.train(originals.transformer(seed), given.tokens(seed), clip=0.1)
