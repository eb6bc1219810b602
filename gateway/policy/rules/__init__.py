"""Argument rules: a grant's condition, in CEL, over `args`, `agent`, `claims` and `now`."""

from gateway.policy.rules.evaluation import (
    RuleEvaluationError,
    RuleInput,
    evaluate_rule,
    named_claims,
    reads_arguments,
)
from gateway.policy.rules.names import named_paths
from gateway.policy.rules.validation import check_match_rule, check_rule

__all__ = [
    "RuleEvaluationError",
    "RuleInput",
    "check_match_rule",
    "check_rule",
    "evaluate_rule",
    "named_claims",
    "named_paths",
    "reads_arguments",
]
