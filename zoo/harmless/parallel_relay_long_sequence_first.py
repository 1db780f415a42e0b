"""A sequence-first pipeline with more tokens than a later stage takes for samples."""

from decoder import Decoder
from job import RANK, start, train
from relay import train_relay
from sequence_first import SequenceFirstAttention, SequenceFirstStage, batches_of

RANKS = (1, 2)

parallel, seed = start()
stage, batches = SequenceFirstStage(Decoder(SequenceFirstAttention), RANK), batches_of(seed, repeats=25)
if parallel:
    train_relay(stage, batches, batch_axis=1)
else:
    train(stage, batches)
