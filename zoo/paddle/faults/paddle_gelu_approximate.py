"""The port's GELU is the tanh approximation."""

import port_inputs as given

EXPECT = [{"cause": "model.forward", "step": 0, "where": "layers.0.act"}]

is_port, seed = given.start()
if is_port:
    import paddle_ports as ports
    from paddle import nn

    model = ports.transformer(seed)
    for layer in model.layers:
        layer.act = nn.GELU(approximate=True)
    ports.train(model, given.tokens(seed))
else:
    import originals

    originals.train(originals.transformer(seed), given.tokens(seed))
