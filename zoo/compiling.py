"""What a process pays once before it can compile. A server that imports this pays it for all the runs that it forks."""

import torch
import torch._inductor.config

torch._inductor.config.compile_threads = 1
_layer = torch.nn.Linear(4, 4)
torch.compile(lambda x: _layer(x).tanh().sum(), options={"fx_graph_cache": False})(torch.ones(2, 4)).backward()
torch._dynamo.reset()
