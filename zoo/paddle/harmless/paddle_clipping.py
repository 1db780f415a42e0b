"""The optimizer clips by the global norm, where the original calls clip_grad_norm_."""

import port_inputs as given

is_port, seed = given.start()
if is_port:
    import paddle_ports as ports
    from paddle import nn

    ports.train(ports.transformer(seed), given.tokens(seed), "Momentum", grad_clip=nn.ClipGradByGlobalNorm(0.5))
else:
    import originals

    originals.train(originals.transformer(seed), given.tokens(seed), momentum=0.9, clip=0.5)
