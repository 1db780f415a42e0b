from expected import WHOLE_MODEL, assert_fault, assert_harmless

RUNS = {
    "reference": {},
    "split": {"ranks": 2, "split_batches": True, "batch_size": 4, "gradient_accumulation_steps": 2},
    "unsplit": {"ranks": 2, "batch_size": 4},
    "float16_reduction": {"ranks": 2, "split_batches": True, "comm_hook": "fp16"},
    "eager_scheduler": {"batch_size": 4, "gradient_accumulation_steps": 2, "step_scheduler_with_optimizer": False},
    "bfloat16": {"mixed_precision": "bf16"},
}


def test_split_batches_with_accumulation_are_harmless(diff):
    assert_harmless(diff("reference", "split"))


def test_a_scheduler_that_steps_once_for_each_rank(diff):
    assert_fault(diff("reference", "unsplit"), "optim.lr", 1, WHOLE_MODEL, fix="once for each update")


def test_a_scheduler_that_steps_for_each_micro_batch(diff):
    # It has stepped once before the first update.
    assert_fault(diff("reference", "eager_scheduler"), "optim.lr", 0, WHOLE_MODEL, fix="once for each update")


def test_gradients_reduced_in_float16(diff):
    assert_fault(diff("reference", "float16_reduction"), "precision.dtype", 0, WHOLE_MODEL, fix="float32")


def test_mixed_precision(diff):
    assert_fault(diff("reference", "bfloat16"), "precision.dtype", 0, "up")
