from expected import WHOLE_MODEL, assert_fault, assert_harmless

RUNS = {
    "reference": {},
    "checkpointed_halves": {
        "gradient_checkpointing": True,
        "per_device_train_batch_size": 2,
        "gradient_accumulation_steps": 2,
    },
    "beta2": {"adam_beta2": 0.95},
    "lora_alpha": {"lora": {"lora_alpha": 16}},
    "lora_dropout": {"lora": {"lora_dropout": 0.1}},
}


def test_accumulation_with_checkpointing_is_harmless(diff):
    assert_harmless(diff("reference", "checkpointed_halves"))


def test_another_beta2(diff):
    assert_fault(diff("reference", "beta2"), "optim.betas", 0, WHOLE_MODEL, fix=r"0\.999")


def test_another_lora_alpha(diff):
    # An adapter starts at zero, so its scale first shows in what the last adapted layer sends back.
    assert_fault(
        diff("reference", "lora_alpha"),
        "model.backward",
        0,
        r".*layers\.1\.self_attn\.[qv]_proj",
        fix="lora_alpha=8",
    )


def test_lora_dropout(diff):
    place = r".*layers\.0\.self_attn\.q_proj\.lora_dropout\.default"
    assert_fault(diff("reference", "lora_dropout"), "model.forward", 0, place, fix="Identity")
