"""The port splits the original's fused projection, which is harmless, and does not scale the attention's scores."""

import port_inputs as given

EXPECT = [{"cause": "model.forward", "step": 0, "where": "layers.0.attention"}]

is_port, seed = given.start()
if is_port:
    import paddle_ports as ports

    scaled = ports.attend
    ports.attend = lambda q, k, v: scaled(q * (given.HIDDEN // given.HEADS) ** 0.5, k, v)
    ports.train(ports.transformer(seed, fused=False), given.tokens(seed), "AdamW", learning_rate=1e-3)
else:
    import originals

    originals.train(originals.transformer(seed), given.tokens(seed), "AdamW", lr=1e-3)
