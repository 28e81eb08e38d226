"""Keeps a restricted reader from making a view that Trino would run as someone else."""

from lakepact_catalog.commit.context import CommitContext
from lakepact_catalog.model.privileges import SERVER
from lakepact_catalog.store import data_policies
from lakepact_common.errors import AccessDeniedError
from lakepact_iceberg.metadata.table import Table

RUN_AS_OWNER = "trino.run-as-owner"


def check(context: CommitContext, view: Table) -> None:
    """Trino reads a view's tables with the masks of the user in this property, which any client could set.

    A view can read another warehouse, so a policy anywhere counts.
    """
    principal = context.caller.principal
    owner = view.properties.get(RUN_AS_OWNER)
    if owner is None or principal.subject == f"user:{owner}":
        return
    with context.database.read() as connection:
        has_policies = data_policies.any_exist(connection)
    if has_policies and not context.access.allows(principal, "impersonate", SERVER):
        raise AccessDeniedError(
            f"{principal.name} lacks 'impersonate' on the server, which it takes to write a view that Trino runs as "
            f"another user. Remove the property {RUN_AS_OWNER}, or make the change in Trino.",
            "the server",
        )
