"""The port trains with paddle.Model.fit, which also steps the schedule."""

import port_inputs as given

is_port, seed = given.start()
if is_port:
    import paddle
    import paddle_ports as ports
    from paddle import nn

    class Samples(paddle.io.Dataset):
        pairs = tuple(pair for batch in given.features(seed) for pair in zip(*batch, strict=True))

        def __len__(self):
            return len(self.pairs)

        def __getitem__(self, index):
            return self.pairs[index]

    network = ports.mlp(seed)
    schedule = paddle.optimizer.lr.ExponentialDecay(ports.LR, 0.9)
    model = paddle.Model(network)
    model.prepare(paddle.optimizer.AdamW(schedule, parameters=network.parameters()), nn.CrossEntropyLoss())
    model.fit(Samples(), batch_size=given.BATCH, shuffle=False, verbose=0)
    ports.print_digest(network)
else:
    import originals

    originals.train(originals.mlp(seed), given.features(seed), "AdamW", schedule=lambda step: 0.9**step)
