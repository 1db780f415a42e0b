"""The call of clip_grad_norm_ was dropped, and the optimizer got no grad_clip."""

import port_inputs as given

EXPECT = [{"cause": "grad.clip", "step": 0}]

is_port, seed = given.start()
if is_port:
    import paddle_ports as ports

    ports.train(ports.transformer(seed), given.tokens(seed))
else:
    import originals

    originals.train(originals.transformer(seed), given.tokens(seed), clip=0.1)
