"""Faithful PaddlePaddle ports of the models in `originals.py`, and of their loop."""

import hashlib

import paddle
import paddle.nn.functional as F
import port_inputs as given
from paddle import nn
from port_inputs import CHANNELS, CLASSES, FEATURES, HEADS, HIDDEN, INNER, LAYERS, LENGTH, VOCABULARY, WIDTH

LR = 0.01


class MLP(nn.Layer):
    def __init__(self, dropout=0.0):
        super().__init__()
        self.fc1 = nn.Linear(FEATURES, WIDTH)
        self.act1 = nn.ReLU()
        self.drop = nn.Dropout(dropout)
        self.fc2 = nn.Linear(WIDTH, WIDTH)
        self.act2 = nn.Tanh()
        self.head = nn.Linear(WIDTH, CLASSES)

    def forward(self, x):
        return self.head(self.act2(self.fc2(self.drop(self.act1(self.fc1(x))))))


class ConvNet(nn.Layer):
    def __init__(self):
        super().__init__()
        self.conv1 = nn.Conv2D(3, CHANNELS, 3, padding=1)
        self.bn1 = nn.BatchNorm2D(CHANNELS)
        self.relu = nn.ReLU()
        self.conv2 = nn.Conv2D(CHANNELS, CHANNELS, 3, stride=2, padding=1, bias_attr=False)
        self.bn2 = nn.BatchNorm2D(CHANNELS)
        self.head = nn.Linear(CHANNELS, CLASSES)

    def forward(self, images):
        x = self.relu(self.bn1(self.conv1(images)))
        return self.head(self.relu(self.bn2(self.conv2(x))).mean([2, 3]))


def attend(*qkv):
    q, k, v = (part.reshape([0, 0, HEADS, -1]).transpose([0, 2, 1, 3]) for part in qkv)
    scores = paddle.matmul(q, k, transpose_y=True) * q.shape[-1] ** -0.5
    future = paddle.triu(paddle.full([LENGTH, LENGTH], float("-inf")), 1)
    return (F.softmax(scores + future) @ v).transpose([0, 2, 1, 3]).flatten(2)


class Attention(nn.Layer):
    def __init__(self):
        super().__init__()
        self.qkv = nn.Linear(HIDDEN, 3 * HIDDEN)
        self.out = nn.Linear(HIDDEN, HIDDEN)

    def forward(self, x):
        return self.out(attend(*self.qkv(x).chunk(3, -1)))


class SplitAttention(nn.Layer):
    def __init__(self):
        super().__init__()
        self.q, self.k, self.v, self.out = (nn.Linear(HIDDEN, HIDDEN) for _ in range(4))

    def forward(self, x):
        return self.out(attend(self.q(x), self.k(x), self.v(x)))


class Block(nn.Layer):
    def __init__(self, fused):
        super().__init__()
        self.norm1 = nn.LayerNorm(HIDDEN)
        self.attention = Attention() if fused else SplitAttention()
        self.norm2 = nn.LayerNorm(HIDDEN)
        self.up = nn.Linear(HIDDEN, INNER)
        self.act = nn.GELU()
        self.down = nn.Linear(INNER, HIDDEN)

    def forward(self, x):
        x = x + self.attention(self.norm1(x))
        return x + self.down(self.act(self.up(self.norm2(x))))


class Transformer(nn.Layer):
    def __init__(self, fused=True):
        super().__init__()
        self.embed = nn.Embedding(VOCABULARY, HIDDEN)
        self.positions = self.create_parameter([LENGTH, HIDDEN])
        self.layers = nn.LayerList(Block(fused) for _ in range(LAYERS))
        self.norm = nn.LayerNorm(HIDDEN)
        self.head = nn.Linear(HIDDEN, VOCABULARY, bias_attr=False)

    def forward(self, tokens):
        x = self.embed(tokens) + self.positions
        for layer in self.layers:
            x = layer(x)
        return self.head(self.norm(x))


def loaded(model, weights):
    """`weights` have PyTorch's layout, in which a linear layer's is [out, in]."""
    linear = {f"{name}.weight" for name, layer in model.named_sublayers() if isinstance(layer, nn.Linear)}
    parameters = dict(model.named_parameters())
    for name, value in weights.items():
        parameters[name].set_value(value.T.copy() if name in linear else value)
    return model


def mlp(seed, dropout=0.0):
    paddle.seed(seed)
    return loaded(MLP(dropout), given.mlp_weights(seed))


def conv_net(seed, **layers):
    """`layers` take the place of the faithful ones."""
    model = ConvNet()
    for name, layer in layers.items():
        setattr(model, name, layer)
    return loaded(model, given.conv_net_weights(seed))


def transformer(seed, *, fused=True):
    return loaded(Transformer(fused), given.transformer_weights(seed, fused=fused))


def cross_entropy(logits, targets):
    return F.cross_entropy(logits.flatten(0, -2), targets.flatten())


def train(model, batches, optimizer="SGD", *, criterion=cross_entropy, accumulate=1, after_step=None, **settings):
    """Trains on NumPy batches, and prints a digest of the weights, which shows whether two runs have the same bits.

    optimizer   a class's name in paddle.optimizer, built with `settings`
    accumulate  batches to a step; `criterion` has to average them
    after_step  a function of the optimizer, in place of clearing the gradients and stepping the schedule
    """
    settings = {"learning_rate": LR, "parameters": model.parameters(), **settings}
    optimizer = getattr(paddle.optimizer, optimizer)(**settings)
    for count, (inputs, targets) in enumerate(batches, 1):
        criterion(model(paddle.to_tensor(inputs)), paddle.to_tensor(targets)).backward()
        if count % accumulate:
            continue
        optimizer.step()
        if after_step:
            after_step(optimizer)
            continue
        optimizer.clear_grad()
        if isinstance(settings["learning_rate"], paddle.optimizer.lr.LRScheduler):
            settings["learning_rate"].step()
    print_digest(model)


def print_digest(model):
    print("weights", hashlib.sha256(b"".join(each.numpy().tobytes() for each in model.parameters())).hexdigest()[:16])
