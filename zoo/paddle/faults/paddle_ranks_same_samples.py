"""Both ranks read the first rank's share."""

import port_inputs as given

EXPECT = [{"cause": "data.duplicate", "step": 0}]
RANKS = (1, 2)

is_port, seed = given.start()
if is_port:
    import paddle
    import paddle_job as job
    import paddle_ports as ports

    job.join()
    ports.train(paddle.DataParallel(ports.mlp(seed)), job.share(given.features(seed), rank=0), "Adam")
    job.leave()
else:
    import originals

    originals.train(originals.mlp(seed), given.features(seed), "Adam")
