"""A conv net whose BatchNorm is corrected to keep PyTorch's unbiased running variance."""

import port_inputs as given

is_port, seed = given.start()
if is_port:
    import paddle_ports as ports
    from paddle import nn

    class BatchNorm2D(nn.BatchNorm2D):
        def forward(self, x):
            kept = self._momentum * self._variance
            y = super().forward(x)
            count = x.size // x.shape[1]
            self._variance.set_value(kept + (self._variance - kept) * count / (count - 1))
            return y

    model = ports.conv_net(seed, bn1=BatchNorm2D(given.CHANNELS), bn2=BatchNorm2D(given.CHANNELS))
    ports.train(model, given.images(seed), "Momentum")
else:
    import originals

    originals.train(originals.conv_net(seed), given.images(seed), momentum=0.9)
