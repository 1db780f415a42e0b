"""The port follows the usual Paddle recipe and decays no bias. The original decays everything."""

import port_inputs as given

EXPECT = [{"cause": "optim.weight_decay", "step": 0, "where": "*.bias"}]

is_port, seed = given.start()
if is_port:
    import paddle_ports as ports

    model = ports.mlp(seed)
    decayed = {each.name for name, each in model.named_parameters() if "bias" not in name}
    ports.train(model, given.features(seed), "AdamW", weight_decay=0.1, apply_decay_param_fun=decayed.__contains__)
else:
    import originals

    originals.train(originals.mlp(seed), given.features(seed), "AdamW", weight_decay=0.1)
