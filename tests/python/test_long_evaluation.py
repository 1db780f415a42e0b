"""An evaluation of any length fits in a step."""

import torch

from runs import Net, batches, diff_json, recorded, train
from sick.checking import healthy


def evaluating(passes):
    def run(model, data):
        train(model, data[:2])
        with torch.no_grad():
            for _ in range(passes):
                model(torch.ones(8192, 16))
        train(model, data[2:])

    return run


def test_its_record_stops_growing_and_the_report_says_so(tmp_path):
    runs = [recorded(tmp_path / str(passes), Net, batches(4), evaluating(passes)) for passes in (90, 200)]
    shorter, longer = (sum(file.stat().st_size for file in run.iterdir()) for run in runs)
    assert longer < 1.01 * shorter
    healthy(runs[1])
    status, report = diff_json(*runs)
    assert status == 0
    assert any("too many passes" in note["summary"] for note in report["notes"])
