"""Argument rules: a grant's condition, in CEL, over `args`, `agent` and `now`."""

from gateway.policy.rules.evaluation import (
    RuleEvaluationError,
    RuleInput,
    evaluate_rule,
    reads_arguments,
)
from gateway.policy.rules.names import named_paths
from gateway.policy.rules.validation import check_rule

__all__ = [
    "RuleEvaluationError",
    "RuleInput",
    "check_rule",
    "evaluate_rule",
    "named_paths",
    "reads_arguments",
]
