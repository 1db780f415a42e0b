"""Two ranks of the port against one process of the original."""

import port_inputs as given

RANKS = (1, 2)

is_port, seed = given.start()
if is_port:
    import paddle
    import paddle_job as job
    import paddle_ports as ports

    job.join()
    ports.train(paddle.DataParallel(ports.mlp(seed)), job.share(given.features(seed)), "Adam")
    job.leave()
else:
    import originals

    originals.train(originals.mlp(seed), given.features(seed), "Adam")
