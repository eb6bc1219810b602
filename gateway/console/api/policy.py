"""API operations on the whole policy, as the text of a file."""

from typing import Annotated

from msgspec import Meta

from gateway.admin import policy_file
from gateway.admin.policy_file import ExportedPolicy, PolicyDiff, PolicyResult, Source
from gateway.clock import parse_since
from gateway.console.api.operation import ApiContext, Params, Since


class ApplyPolicyParams(Params):
    text: Annotated[str, Meta(description="A policy file, in TOML.")]
    prune: bool = False


class DiffPolicyParams(ApplyPolicyParams):
    since: Since = policy_file.DEFAULT_SINCE


async def export_policy(context: ApiContext, params: Params) -> ExportedPolicy:
    """Return every role and agent as a policy file."""
    return await policy_file.export_policy(context.database)


async def diff_policy(context: ApiContext, params: DiffPolicyParams) -> PolicyDiff:
    """Show what applying a policy file would do, and run its tests. Nothing is changed."""
    return await policy_file.diff_policy(
        context.catalog,
        context.database,
        Source(params.text),
        prune=params.prune,
        since=parse_since(params.since),
    )


async def apply_policy(context: ApiContext, params: ApplyPolicyParams) -> PolicyResult:
    """Apply a policy file in one transaction, if it has no mistake and its tests pass."""
    return await policy_file.apply_policy(
        context.catalog,
        context.database,
        Source(params.text),
        prune=params.prune,
        actor=context.actor,
    )
