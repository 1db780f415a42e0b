from expected import WHOLE_MODEL, assert_fault, assert_harmless

RUNS = {
    "reference": {},
    "unfused": {"fused_attention": False},
    "gelu_tanh": {"model": {"act_layer": "gelu_tanh"}},
    "drop_path": {"model": {"drop_path_rate": 0.2}},
    "decay_everywhere": {"optimizer": {"filter_bias_and_bn": False}},
    "smoothing": {"loss": {"smoothing": 0.2}},
    "clip_by_value": {"clip": {"mode": "value", "value": 0.05}},
}


def test_unfused_attention_is_harmless(diff):
    assert_harmless(diff("reference", "unfused"))


def test_another_activation(diff):
    assert_fault(diff("reference", "gelu_tanh"), "model.forward", 0, r"blocks\.0\.mlp\.act", fix=r"GELU\b")


def test_stochastic_depth(diff):
    # Its rate grows from 0 in the first block.
    assert_fault(diff("reference", "drop_path"), "model.forward", 0, r"blocks\.1\.drop_path1", fix="Identity")


def test_weight_decay_on_biases_and_norms(diff):
    spared = r"cls_token|pos_embed|.*\.bias|.*norm\d?\.weight"
    report = diff("reference", "decay_everywhere")
    assert_fault(report, "optim.weight_decay", 0, spared, fix=r"\b0\b(?!\.\d)")
    assert report.findings[0]["count"] == 20


def test_other_label_smoothing(diff):
    assert_fault(diff("reference", "smoothing"), "loss.value", 0, WHOLE_MODEL, fix=r"0\.1")


def test_clipping_by_value(diff):
    assert_fault(
        diff("reference", "clip_by_value"), "grad.clip", 0, WHOLE_MODEL, fix=r"clip_grad_norm_\(parameters, 1\)"
    )
