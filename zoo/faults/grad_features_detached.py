"""Features are detached for logging, and the detached tensor goes on to the next layer."""

from batches import vectors
from loops import train
from models import MLP
from variant import start

EXPECT = [{"cause": "grad.missing", "step": 0, "where": "fc1.*"}]

faulty, seed = start()


class Logged(MLP):
    def forward(self, x):
        hidden = self.act1(self.fc1(x))
        self.features = hidden.detach()
        return self.head(self.act2(self.fc2(self.features if faulty else hidden)))


train(Logged(), vectors(seed))
