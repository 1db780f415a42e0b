"""Normalize gets PyTorch's mean and deviation, but not the division by 255 that ToTensor does."""

from port_inputs import images, start

EXPECT = [{"cause": "data.values", "step": 0}]

ported, seed = start()
pixels = [((x * 40 + 128).clip(0, 255).round(), y) for x, y in images(seed)]
if ported:
    import mindspore as ms
    import mindspore_ports as ports

    normalize = ms.dataset.vision.Normalize([0.5] * 3, [0.25] * 3, is_hwc=False)
    ports.train_model(ports.conv_net(seed), ports.dataset(pixels, shuffle=False).map(normalize, "inputs"))
else:
    import originals

    originals.train(originals.conv_net(seed), [((x / 255 - 0.5) / 0.25, y) for x, y in pixels])
