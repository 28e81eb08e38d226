"""The OpenAPI document describes every reply of the management API."""

from lakepact_app.api import openapi


def management_operations():
    for path, operations in openapi.document("1")["paths"].items():
        if not path.startswith("/catalog/") and path != "/metrics":
            yield from operations.values()


def test_every_management_reply_has_a_named_schema():
    replies = {
        (operation["operationId"], status): reply["content"]["application/json"]["schema"]
        for operation in management_operations()
        for status, reply in operation["responses"].items()
        if status != "204"
    }
    assert ("list_contracts", "200") in replies
    assert [name for name, schema in replies.items() if "$ref" not in schema] == []


def test_only_the_probes_login_and_trino_need_no_bearer_token():
    public = {
        operation["operationId"] for operation in management_operations() if operation.get("security") == []
    }
    assert public == {
        "live",
        "health",
        "how_to_log_in",
        "trino_allow",
        "trino_batch",
        "trino_row_filters",
        "trino_column_masks",
    }
