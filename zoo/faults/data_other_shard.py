"""The second half of the run reads another shard of the corpus."""

from batches import tokens
from hf_models import llama, train_lm
from variant import start

EXPECT = [{"cause": "data.values", "step": 3}]

faulty, seed = start()
shards = [tokens(seed + shard, steps=3) for shard in range(3)]
train_lm(llama(), shards[0] + shards[2 if faulty else 1])
