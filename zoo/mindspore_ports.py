"""Faithful MindSpore ports of the models in `originals.py`, and the ways to train them."""

import hashlib

import mindspore as ms
import numpy as np
import port_inputs as given
from mindspore import nn, ops
from port_inputs import CHANNELS, CLASSES, FEATURES, HEADS, HIDDEN, INNER, LAYERS, LENGTH, VOCABULARY, WIDTH

ORIGINAL_NAMES = {"gamma": "weight", "beta": "bias", "embedding_table": "weight"}


class MLP(nn.Cell):
    def __init__(self, linear=nn.Dense, layers=nn):
        super().__init__()
        self.fc1 = linear(FEATURES, WIDTH)
        self.act1 = layers.ReLU()
        self.drop = nn.Dropout(p=0.0)
        self.fc2 = linear(WIDTH, WIDTH)
        self.act2 = layers.Tanh()
        self.head = linear(WIDTH, CLASSES)

    def construct(self, x):
        return self.head(self.act2(self.fc2(self.drop(self.act1(self.fc1(x))))))


class ConvNet(nn.Cell):
    def __init__(self):
        super().__init__()
        self.conv1 = nn.Conv2d(3, CHANNELS, 3, pad_mode="pad", padding=1, has_bias=True)
        self.bn1 = nn.BatchNorm2d(CHANNELS)
        self.relu = nn.ReLU()
        self.conv2 = nn.Conv2d(CHANNELS, CHANNELS, 3, stride=2, pad_mode="pad", padding=1)
        self.bn2 = nn.BatchNorm2d(CHANNELS)
        self.head = nn.Dense(CHANNELS, CLASSES)

    def construct(self, images):
        x = self.relu(self.bn1(self.conv1(images)))
        return self.head(self.relu(self.bn2(self.conv2(x))).mean((2, 3)))


def heads(x):
    return x.reshape(-1, LENGTH, HEADS, HIDDEN // HEADS).swapaxes(1, 2)


def attend(q, k, v):
    scores = ops.matmul(heads(q), heads(k).swapaxes(2, 3)) * (HIDDEN // HEADS) ** -0.5
    future = ms.Tensor(np.triu(np.full((LENGTH, LENGTH), -1e4, "f"), 1)).astype(scores.dtype)
    return ops.matmul(ops.softmax(scores + future), heads(v)).swapaxes(1, 2).reshape(-1, LENGTH, HIDDEN)


class Attention(nn.Cell):
    def __init__(self):
        super().__init__()
        self.qkv = nn.Dense(HIDDEN, 3 * HIDDEN)
        self.out = nn.Dense(HIDDEN, HIDDEN)

    def construct(self, x):
        return self.out(attend(*ops.split(self.qkv(x), HIDDEN, -1)))


class SplitAttention(nn.Cell):
    def __init__(self):
        super().__init__()
        self.q = nn.Dense(HIDDEN, HIDDEN)
        self.k = nn.Dense(HIDDEN, HIDDEN)
        self.v = nn.Dense(HIDDEN, HIDDEN)
        self.out = nn.Dense(HIDDEN, HIDDEN)

    def construct(self, x):
        return self.out(attend(self.q(x), self.k(x), self.v(x)))


def layer_norm(shape):
    return nn.LayerNorm(shape, epsilon=1e-5)


def exact_gelu():
    return nn.GELU(approximate=False)


class Block(nn.Cell):
    def __init__(self, attention, norm, activation):
        super().__init__()
        self.norm1 = norm((HIDDEN,))
        self.attention = attention()
        self.norm2 = norm((HIDDEN,))
        self.up = nn.Dense(HIDDEN, INNER)
        self.act = activation()
        self.down = nn.Dense(INNER, HIDDEN)

    def construct(self, x):
        x = x + self.attention(self.norm1(x))
        return x + self.down(self.act(self.up(self.norm2(x))))


class Transformer(nn.Cell):
    def __init__(self, attention=Attention, norm=layer_norm, activation=exact_gelu):
        super().__init__()
        self.embed = nn.Embedding(VOCABULARY, HIDDEN)
        self.positions = ms.Parameter(np.zeros((LENGTH, HIDDEN), "f"), name="positions")
        self.layers = nn.CellList([Block(attention, norm, activation) for _ in range(LAYERS)])
        self.norm = norm((HIDDEN,))
        self.head = nn.Dense(HIDDEN, VOCABULARY, has_bias=False)

    def construct(self, tokens):
        x = self.embed(tokens) + self.positions
        for layer in self.layers:
            x = layer(x)
        return self.head(self.norm(x))


class CrossEntropy(nn.CrossEntropyLoss):
    """With the classes on the last axis."""

    def construct(self, logits, labels):
        return super().construct(logits.reshape(-1, logits.shape[-1]), labels.reshape(-1))


def loaded(model, weights):
    """In training mode. A parameter that `weights` lacks stays as it was initialised."""
    for name, parameter in model.parameters_and_names():
        owner, dot, last = name.rpartition(".")
        value = weights.get(owner + dot + ORIGINAL_NAMES.get(last, last))
        if value is not None:
            parameter.set_data(ms.Tensor(value))
    return model.set_train()


def mlp(seed, **layers):
    ms.set_seed(seed)
    return loaded(MLP(**layers), given.mlp_weights(seed))


def conv_net(seed, **replaced):
    model = ConvNet()
    for name, layer in replaced.items():
        setattr(model, name, layer)
    return loaded(model, given.conv_net_weights(seed))


def transformer(seed, attention=Attention, **layers):
    return loaded(Transformer(attention, **layers), given.transformer_weights(seed, fused=attention is Attention))


def tensors(batches):
    """MindSpore's cross-entropy takes int32 alone."""
    for batch in batches:
        yield [ms.Tensor(part.astype(np.int32) if part.dtype == np.int64 else part) for part in batch]


def dataset(batches, **options):
    inputs, targets = (np.concatenate(column) for column in zip(*batches, strict=True))
    samples = ms.dataset.NumpySlicesDataset((inputs, targets.astype(np.int32)), ["inputs", "targets"], **options)
    return samples.batch(len(batches[0][0]))


def sgd(model, learning_rate=0.01, **settings):
    return nn.SGD(model.trainable_params(), learning_rate, **settings)


def unchanged(value):
    return value


def gradient_function(model, criterion=None, scale=unchanged):
    criterion = criterion or CrossEntropy()

    def loss(inputs, targets):
        return scale(criterion(model(inputs), targets))

    return ms.value_and_grad(loss, None, model.trainable_params())


def train(model, batches, optimizer=None, criterion=None, treat=unchanged):
    optimizer = optimizer or sgd(model)
    loss_and_gradients = gradient_function(model, criterion)
    for inputs, targets in tensors(batches):
        optimizer(treat(loss_and_gradients(inputs, targets)[1]))
    print_digest(model)


def train_accumulating(model, batches, count, divisor):
    optimizer = sgd(model)
    loss_and_gradients = gradient_function(model, scale=lambda loss: loss / divisor)
    for start in range(0, len(batches), count):
        parts = [loss_and_gradients(*batch)[1] for batch in tensors(batches[start : start + count])]
        optimizer(tuple(sum(terms[1:], terms[0]) for terms in zip(*parts, strict=True)))
    print_digest(model)


def train_scaled(model, batches, scaler, unscale=None):
    optimizer = sgd(model)
    loss_and_gradients = gradient_function(model, scale=scaler.scale)
    for inputs, targets in tensors(batches):
        gradients = (unscale or scaler.unscale)(loss_and_gradients(inputs, targets)[1])
        finite = ms.amp.all_finite(gradients)
        if finite:
            optimizer(gradients)
        scaler.adjust(finite)
    print_digest(model)


def train_one_step_cell(model, batches, optimizer=None):
    step = nn.TrainOneStepCell(nn.WithLossCell(model, CrossEntropy()), optimizer or sgd(model))
    for inputs, targets in tensors(batches):
        step(inputs, targets)
    print_digest(model)


def train_model(model, samples, optimizer=None, **options):
    ms.Model(model, CrossEntropy(), optimizer or sgd(model), **options).train(1, samples)
    print_digest(model)


def join_ranks():
    """Returns this rank and how many there are."""
    ms.communication.init()
    return ms.communication.get_rank(), ms.communication.get_group_size()


def share(batches, rank, ranks):
    return [tuple(np.split(part, ranks)[rank] for part in batch) for batch in batches]


def print_digest(model):
    """It shows whether recording changed a bit."""
    values = b"".join(parameter.asnumpy().tobytes() for parameter in model.get_parameters())
    print("weights", hashlib.sha256(values).hexdigest())
