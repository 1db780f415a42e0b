"""A group's learning_rate multiplies the optimizer's, where PyTorch's replaces it."""

import port_inputs as given

EXPECT = [{"cause": "optim.lr", "step": 0}]

is_port, seed = given.start()
if is_port:
    import paddle_ports as ports

    model = ports.mlp(seed)
    ports.train(model, given.features(seed), parameters=[{"params": model.parameters(), "learning_rate": ports.LR}])
else:
    import originals

    originals.train(originals.mlp(seed), given.features(seed))
