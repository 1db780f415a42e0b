"""Trains in one of the ways that only MindSpore has, and prints a digest of the weights."""

import contextlib
import sys
import tempfile

import mindspore as ms
import mindspore_ports as ports
import port_inputs as given
from mindspore import amp, nn, ops

way = sys.argv[1]
seed = int(sys.argv[2]) if len(sys.argv) > 2 else 0
BATCHES = given.features(seed, steps=4)
if way.startswith("graph"):
    ms.set_context(mode=ms.GRAPH_MODE)
model = ports.mlp(seed)
optimizer = ports.sgd(model)
criterion = nn.CrossEntropyLoss()


def loss_of(inputs, targets):
    return criterion(model(inputs), targets)


def each_batch(step):
    for batch in ports.tensors(BATCHES):
        step(*batch)


def through(gradients_of):
    each_batch(lambda *batch: optimizer(gradients_of(*batch)))


def plain(function=loss_of):
    through(ms.grad(function, None, optimizer.parameters))


class WithOwnLoss(nn.Cell):
    def __init__(self):
        super().__init__(auto_prefix=False)
        self.model = model
        self.criterion = criterion

    def construct(self, inputs, targets):
        return self.criterion(self.model(inputs), targets)


class WithInnerLoss(nn.Cell):
    def __init__(self):
        super().__init__(auto_prefix=False)
        self.model = model

    def construct(self, inputs, targets):
        return ops.cross_entropy(self.model(inputs), targets)


class OwnStep(nn.Cell):
    def __init__(self):
        super().__init__(auto_prefix=False)
        self.optimizer = optimizer
        self.loss_and_gradients = ms.value_and_grad(loss_of, None, optimizer.parameters)

    def construct(self, inputs, targets):
        loss, gradients = self.loss_and_gradients(inputs, targets)
        self.optimizer(gradients)
        return loss


class ScaledStep(nn.TrainOneStepWithLossScaleCell):
    """The CPU has no kernel for MindSpore's own check."""

    def get_overflow_status(self, _status, gradients):
        return ops.logical_not(amp.all_finite(gradients))


class Trainer:
    def __init__(self):
        self.optimizer = optimizer
        self.loss_and_gradients = ms.value_and_grad(loss_of, None, optimizer.parameters)

    @ms.jit
    def step(self, inputs, targets):
        loss, gradients = self.loss_and_gradients(inputs, targets)
        self.optimizer(gradients)
        return loss


def with_auxiliary_output():
    def loss_and_scores(inputs, targets):
        scores = model(inputs * 1.0)
        return ops.cross_entropy(scores, target=targets), scores

    function = ms.value_and_grad(loss_and_scores, 0, optimizer.parameters, has_aux=True)
    through(lambda *batch: function(*batch)[1][1])


def by_hand():
    function = ms.grad(loss_of, None, optimizer.parameters)
    for batch in ports.tensors(BATCHES):
        for parameter, gradient in zip(optimizer.parameters, function(*batch)):
            ops.assign(parameter, parameter - 0.01 * gradient)


def with_evaluation():
    function = ms.grad(loss_of, None, optimizer.parameters)
    each_batch(lambda *batch: (optimizer(function(*batch)), loss_of(*batch)))


def recomputed():
    model.fc2.recompute()
    plain()


def scaling_cell():
    each_batch(ScaledStep(nn.WithLossCell(model, criterion), optimizer, nn.DynamicLossScaleUpdateCell(64.0, 2, 2)))


def gradient_function():
    function = ms.value_and_grad(loss_of, None, optimizer.parameters)
    through(lambda *batch: function(*batch)[1])


def mixed(level):
    global model
    model = amp.auto_mixed_precision(model, level)
    plain()


def recurrent():
    global model, optimizer

    class Recurrent(nn.Cell):
        def __init__(self):
            super().__init__()
            self.lstm = nn.LSTM(given.FEATURES, given.CLASSES, batch_first=True)

        def construct(self, x):
            return self.lstm(x[:, None])[0][:, 0]

    model = Recurrent().set_train()
    optimizer = ports.sgd(model)
    plain()


def two_epochs():
    ms.Model(model, criterion, optimizer).train(2, ports.dataset(BATCHES[:2], shuffle=False))


WAYS = {
    "plain": plain,
    "auxiliary": with_auxiliary_output,
    "by_hand": by_hand,
    "evaluation": with_evaluation,
    "recomputed": recomputed,
    "own_loss_cell": lambda: each_batch(nn.TrainOneStepCell(WithOwnLoss(), optimizer)),
    "inner_loss": lambda: each_batch(nn.TrainOneStepCell(WithInnerLoss(), optimizer)),
    "own_step_cell": lambda: each_batch(OwnStep()),
    "scaling_cell": scaling_cell,
    "jit_loss": lambda: plain(ms.jit(loss_of)),
    "jit_bytecode": lambda: plain(ms.jit(loss_of, capture_mode="bytecode")),
    "jit_trace": lambda: plain(ms.jit(loss_of, capture_mode="trace")),
    "shuffled": lambda: ms.Model(model, criterion, optimizer).train(1, ports.dataset(given.features(0, 400)).take(1)),
    "unshuffled": lambda: ms.Model(model, criterion, optimizer).train(
        1, ports.dataset(given.features(0, 400), shuffle=False).take(1)
    ),
    "jit_bytecode_step": lambda: each_batch(ms.jit(OwnStep(), capture_mode="bytecode")),
    "jit_method": lambda: each_batch(Trainer().step),
    "graph_gradients": gradient_function,
    "graph_step_cell": lambda: each_batch(OwnStep()),
    "graph_scaling_cell": scaling_cell,
    "amp_O1": lambda: mixed("O1"),
    "amp_O3": lambda: mixed("O3"),
    "amp_auto": lambda: mixed("auto"),
    "recurrent": recurrent,
    "two_epochs": two_epochs,
}
# Level O1 writes the code that it generates into the current folder.
with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
    WAYS[way]()
ports.print_digest(model)
