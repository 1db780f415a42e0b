"""The ranks share the batches, and the model was never wrapped in DataParallel."""

import port_inputs as given

EXPECT = [{"cause": "grad.unsynced", "step": 0, "where": "*"}]
RANKS = (1, 2)

is_port, seed = given.start()
if is_port:
    import paddle_job as job
    import paddle_ports as ports

    job.join()
    ports.train(ports.mlp(seed), job.share(given.features(seed)), "Adam")
    job.leave()
else:
    import originals

    originals.train(originals.mlp(seed), given.features(seed), "Adam")
