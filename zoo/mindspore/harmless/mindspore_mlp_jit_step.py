"""Forward, backward and the update are in one function under jit."""

from port_inputs import features, start

ported, seed = start()
if ported:
    import mindspore as ms
    import mindspore_ports as ports

    model = ports.mlp(seed)
    optimizer = ports.sgd(model)
    loss_and_gradients = ports.gradient_function(model)

    @ms.jit
    def step(inputs, targets):
        loss, gradients = loss_and_gradients(inputs, targets)
        optimizer(gradients)
        return loss

    for batch in ports.tensors(features(seed)):
        step(*batch)
    ports.print_digest(model)
else:
    import originals

    originals.train(originals.mlp(seed), features(seed))
