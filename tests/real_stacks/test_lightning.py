from expected import WHOLE_MODEL, assert_fault, assert_harmless

DDP = {"strategy": "ddp", "devices": 2, "batch_size": 4}
RUNS = {
    "reference": {},
    "ddp_halves": DDP | {"batch_size": 2, "accumulate_grad_batches": 2},
    "no_sampler": DDP | {"use_distributed_sampler": False},
    "clip_norm": {"gradient_clip_val": 0.5},
    "epoch_interval": {"interval": "epoch"},
    "bfloat16": {"precision": "bf16-mixed"},
}


def test_ddp_with_accumulation_is_harmless(diff):
    report = diff("reference", "ddp_halves")
    assert_harmless(report)
    assert report.notes == []


def test_ddp_without_a_distributed_sampler(diff):
    assert_fault(diff("reference", "no_sampler"), "data.duplicate", 0, WHOLE_MODEL)


def test_another_clipping_norm(diff):
    assert_fault(diff("reference", "clip_norm"), "grad.clip", 0, WHOLE_MODEL, fix=r"\b1\b")


def test_a_scheduler_that_steps_by_epoch(diff):
    assert_fault(diff("reference", "epoch_interval"), "optim.lr", 1, WHOLE_MODEL)


def test_mixed_precision(diff):
    assert_fault(diff("reference", "bfloat16"), "precision.dtype", 0, r"(net\.)?up")
