"""Each batch holds the same samples in another order, in a net with BatchNorm."""

import numpy as np
from batches import images
from loops import train
from models import ConvNet
from variant import start

changed, seed = start()
data = images(seed)
if changed:
    orders = [np.random.permutation(len(labels)) for _, labels in data]
    data = [(image[order], labels[order]) for (image, labels), order in zip(data, orders, strict=True)]
train(ConvNet(), data)
