"""The embedding is left to its own initialiser, whose deviation is 0.01."""

from port_inputs import start, tokens, transformer_weights

EXPECT = [{"cause": "init.weights", "step": 0, "where": "embed.weight"}]

ported, seed = start()
if ported:
    import mindspore as ms
    import mindspore_ports as ports

    ms.set_seed(seed)
    weights = transformer_weights(seed)
    del weights["embed.weight"]
    ports.train(ports.loaded(ports.Transformer(), weights), tokens(seed))
else:
    import originals

    originals.train(originals.transformer(seed), tokens(seed))
