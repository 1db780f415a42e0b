"""A sequence-first pipeline with many tokens, whose last stage's final norm gives 1% too much."""

from decoder import Decoder
from job import RANK, start, train
from relay import train_relay
from sequence_first import SequenceFirstAttention, SequenceFirstStage, batches_of

RANKS = (1, 2)
EXPECT = [{"cause": "model.forward", "step": 0, "where": "norm"}]

faulty, seed = start()
stage, batches = SequenceFirstStage(Decoder(SequenceFirstAttention), RANK), batches_of(seed, repeats=25)
if faulty:
    if stage.last:
        stage.norm.forward = lambda x, plain=stage.norm.forward: plain(x) * 1.01
    train_relay(stage, batches, batch_axis=1)
else:
    train(stage, batches)
