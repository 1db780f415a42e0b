"""A hand-written tanh's backward takes its saved output for its input."""

import port_inputs as given

EXPECT = [{"cause": "model.backward", "step": 0, "where": "act2"}]

is_port, seed = given.start()
if is_port:
    import paddle
    import paddle_ports as ports
    from paddle import nn

    class Function(paddle.autograd.PyLayer):
        @staticmethod
        def forward(context, x):
            y = paddle.tanh(x)
            context.save_for_backward(y)
            return y

        @staticmethod
        def backward(context, gradient):
            (x,) = context.saved_tensor()
            return gradient * (1 - paddle.tanh(x) ** 2)

    class Tanh(nn.Layer):
        def forward(self, x):
            return Function.apply(x)

    model = ports.mlp(seed)
    model.act2 = Tanh()
    ports.train(model, given.features(seed))
else:
    import originals

    originals.train(originals.mlp(seed), given.features(seed))
