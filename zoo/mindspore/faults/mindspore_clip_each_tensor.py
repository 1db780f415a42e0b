"""nn.ClipByNorm clips each gradient by its own norm."""

from port_inputs import features, start

EXPECT = [{"cause": "grad.clip", "step": 0}]

ported, seed = start()
if ported:
    import mindspore as ms
    import mindspore_ports as ports
    from mindspore import nn

    clip, limit = nn.ClipByNorm(), ms.Tensor(0.2)
    ports.train(ports.mlp(seed), features(seed), treat=lambda gradients: tuple(clip(g, limit) for g in gradients))
else:
    import originals

    originals.train(originals.mlp(seed), features(seed), clip=0.2)
