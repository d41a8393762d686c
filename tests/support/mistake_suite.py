"""The loops with everyday mistakes, their sound look-alikes, and what a report should say of them.

In C++ they are `mistake_NAME` and `alike_NAME`, in tests/loops. In Python they are NAME, in
mistakes.py and look_alikes.py of tests/scripts. The variable FIXED puts a mistake right.
"""

from dataclasses import dataclass

CPP, PYTHON = ("C++",), ("Python",)
BOTH = CPP + PYTHON


@dataclass
class Mistake:
    rule: str
    severity: str = "warning"
    languages: tuple[str, ...] = BOTH
    words: tuple[str, ...] = ()  # that the finding's text has
    steps: int = 300
    has_line: bool = True  # which ends in a comment with the loop's name
    words_in_cpp: tuple[str, ...] | None = None  # where they differ


MISTAKES: dict[str, Mistake] = {
    "softmax_twice": Mistake("loss_input"),
    "softmax_layer": Mistake("loss_input"),
    "softmax_twice_by_hand": Mistake("loss_input"),
    "sigmoid_twice": Mistake("loss_input"),
    "sigmoid_layer": Mistake("loss_input"),
    "scores_for_nll": Mistake("loss_input"),
    "probabilities_for_nll": Mistake("loss_input"),
    "probabilities_for_kl": Mistake("loss_input"),
    "scores_for_kl": Mistake("loss_input"),
    "softmax_over_batch": Mistake("loss_input"),
    "broadcast": Mistake("loss_broadcast", words=("[64, 1]", "[64]")),
    "broadcast_in_mse": Mistake("loss_broadcast"),
    "broadcast_in_huber": Mistake("loss_broadcast"),
    "broadcast_advantages": Mistake("loss_broadcast"),
    "no_zero_grad": Mistake("stale_gradients"),
    "zero_grad_each_epoch": Mistake("stale_gradients"),
    "one_optimizer_not_cleared": Mistake("stale_gradients"),
    "stale_by_hand": Mistake("stale_gradients"),
    "only_head_trained": Mistake("never_updated", languages=CPP, words=("body", "norm")),
    "layer_left_out": Mistake("never_updated", languages=PYTHON, words=("head",)),
    "group_left_out": Mistake("never_updated", words=("reduce",), words_in_cpp=("[16, 64]",)),
    "unregistered": Mistake("never_updated", languages=CPP, words=("Linear",)),
    "plain_list": Mistake("never_updated"),
    "head_replaced": Mistake("never_updated", words=("head",)),
    "model_copied": Mistake("never_updated"),
    "no_step": Mistake("never_updated"),
    "zero_before_step": Mistake("call_order"),
    "clip_before_backward": Mistake("call_order"),
    "clip_after_step": Mistake("call_order"),
    "clip_values_after_step": Mistake("call_order"),
    "clip_before_unscale": Mistake("call_order", languages=PYTHON),
    "no_train": Mistake("wrong_mode", words=("Dropout", "BatchNorm")),
    "loaded_in_eval_mode": Mistake("wrong_mode"),
    "no_eval": Mistake("wrong_mode", words=("Dropout", "BatchNorm")),
    "no_eval_with_batch_norm": Mistake("wrong_mode"),
    "dropout_ignores_mode": Mistake("wrong_mode"),
    "rollout_with_graph": Mistake("unused_graph", words=("4,000 forward passes",), steps=12),
    "evaluation_with_graph": Mistake("unused_graph"),
    "raw_inputs": Mistake("input_scale"),
    "raw_regression_inputs": Mistake("input_scale", "note"),
    "raw_pixels": Mistake("input_scale"),
    "evaluation_unscaled": Mistake("input_scale"),
    "sorted_classes": Mistake("unshuffled"),
    "positives_then_negatives": Mistake("unshuffled"),
    "same_batch": Mistake("unshuffled", "note"),
    "loss_never_falls": Mistake("not_learning", languages=CPP),
    "labels_shuffled": Mistake("not_learning"),
    "labels_of_other_rows": Mistake("not_learning"),
    "rate_too_low": Mistake("learning_rate"),
    "scheduler_each_batch": Mistake("learning_rate"),
    "decay_each_batch": Mistake("learning_rate"),
    "constant_weights": Mistake("identical_units"),
    "constant_filters": Mistake("identical_units"),
    "zero_weights": Mistake("identical_units"),
    "clearing_stops": Mistake("stale_gradients", languages=PYTHON),
    "cleared_in_accumulation": Mistake("call_order", languages=PYTHON),
    "validation_as_training": Mistake("wrong_mode"),
    "layer_in_forward": Mistake("never_updated", languages=PYTHON, words=("made anew",)),
    "softmax_of_one": Mistake("loss_input", languages=PYTHON),
    "probabilities_for_ctc": Mistake("loss_input", languages=PYTHON),
    "sorted_one_hot": Mistake("unshuffled", languages=PYTHON),
    "evaluation_not_standardised": Mistake("input_scale", languages=PYTHON),
    "rate_too_high": Mistake("dead_units", languages=CPP, has_line=False),
    "collapse": Mistake("dead_units", has_line=False),
    "collapse_at_lower_rate": Mistake("dead_units", languages=CPP, has_line=False),
}

LOOK_ALIKES: dict[str, tuple[str, ...]] = {
    # The loops that the mistakes were made in.
    "classifier": BOTH,
    "scheduled": BOTH,
    "binary": BOTH,
    "regression": BOTH,
    "relu_stack": BOTH,
    "rollout": BOTH,
    # loss_input
    "log_softmax_first": BOTH,
    "attention": BOTH,
    "soft_targets": BOTH,
    "nll_as_gather": BOTH,
    "focal_loss": BOTH,
    # loss_broadcast
    "pairwise": BOTH,
    "contrastive": BOTH,
    "quantiles": BOTH,
    "scalar_target": BOTH,
    # stale_gradients and call_order
    "accumulation": BOTH,
    "gan": BOTH,
    "lbfgs": BOTH,
    "clipped": BOTH,
    "norm_for_the_log": BOTH,
    "scaled_loss": PYTHON,
    # never_updated
    "update_by_hand": BOTH,
    "input_gradients": BOTH,
    "fixed_features": BOTH,
    "frozen_layer": BOTH,
    "staged": BOTH,
    # wrong_mode
    "frozen_batch_norm": BOTH,
    "frozen_batch_norm_alone": BOTH,
    "teacher": BOTH,
    "target_network": BOTH,
    "rollout_in_eval_mode": BOTH,
    "zero_dropout": BOTH,
    "monte_carlo_dropout": PYTHON,
    "policy_in_eval_mode": PYTHON,
    "no_layer_with_a_mode": BOTH,
    # unused_graph
    "reinforce": BOTH,
    "physics": BOTH,
    # input_scale
    "token_ids": BOTH,
    "normalises_first": BOTH,
    "scales_inside": BOTH,
    # unshuffled
    "sequences_in_order": BOTH,
    "rare_positives": BOTH,
    "full_batch": BOTH,
    # not_learning and learning_rate
    "policy_gradient": BOTH,
    "converged": BOTH,
    "fine_tuning": BOTH,
    "warm_up": BOTH,
    "cosine_decay": BOTH,
    # identical_units
    "zero_biases": BOTH,
    "zero_last_layer": BOTH,
    "zero_adapter": BOTH,
}

# In these look-alikes, nothing tells the choice from a mistake.
MAY_GET_A_NOTE = {"fixed_features", "full_batch", "lbfgs"}
MAY_GET_A_NOTE |= {"monte_carlo_dropout", "policy_in_eval_mode"}

# The jobs of tests/scripts/rank_mistakes.py.
RANK_MISTAKES: dict[str, Mistake] = {
    "wrapper_skipped": Mistake("ranks_drift", "error", PYTHON, (), 100, False),
    "parameter_not_reduced": Mistake("ranks_drift", "error", PYTHON, ("head.bias",), 100, False),
    "different_start": Mistake("ranks_drift", "error", PYTHON, (), 100, False),
    "same_data": Mistake("ranks_same_data", "warning", PYTHON, (), 100, False),
}
RANK_LOOK_ALIKES = ["data_parallel", "own_buffers", "local_sgd", "tensor_parallel", "pipeline"]
