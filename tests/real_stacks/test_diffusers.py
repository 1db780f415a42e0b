from expected import WHOLE_MODEL, assert_fault, assert_harmless

RUNS = {
    "reference": {},
    "checkpointed": {"gradient_checkpointing": True},
    "norm_eps": {"unet": {"norm_eps": 1e-6}},
    "freq_shift": {"unet": {"freq_shift": 1}},
    "beta_schedule": {"schedule": {"beta_schedule": "scaled_linear"}},
    "velocity": {"schedule": {"prediction_type": "v_prediction"}},
    "average_decay": {"average": {"decay": 0.1}},
}


def test_checkpointing_is_harmless(diff):
    assert_harmless(diff("reference", "checkpointed"))


def test_another_norm_eps(diff):
    assert_fault(
        diff("reference", "norm_eps"), "model.forward", 0, r"down_blocks\.0\.resnets\.0\.norm1", fix="eps=1e-05"
    )


def test_other_frequencies_in_the_time_embedding(diff):
    assert_fault(diff("reference", "freq_shift"), "model.forward", 0, "time_proj", fix="downscale_freq_shift=0")


def test_another_noise_schedule(diff):
    assert_fault(diff("reference", "beta_schedule"), "data.values", 0, WHOLE_MODEL)


def test_another_prediction_type(diff):
    assert_fault(diff("reference", "velocity"), "data.values", 0, WHOLE_MODEL)


def test_another_decay_of_the_moving_average(diff):
    report = diff("reference", "average_decay")
    assert_fault(report, "weights.values", 2, WHOLE_MODEL, fix="decay")
    assert report.findings[0]["count"] == 144
