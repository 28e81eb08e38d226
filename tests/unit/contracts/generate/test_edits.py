import json

import pytest
from ruamel.yaml import YAML

from lakepact_contracts.generate.edits import with_status
from lakepact_contracts.parser import parse_contract
from tests.support.lakes import contract

DRAFT = contract(status="draft")
WITHOUT_STATUS = DRAFT.replace("status: draft\n", "")


def test_only_the_status_changes():
    source = "# status: draft\n" + contract(status="'draft'  # for now")
    assert with_status(source, "active") == source.replace("'draft'", "active")


@pytest.mark.parametrize(
    "source",
    [
        "\ufeff---\n# é 😀\n" + DRAFT.replace("status", "Status").replace("\n", "\r\n"),
        DRAFT.replace("status: draft", "status:"),
        DRAFT.replace("status: draft", "status: >\n  draft"),
        DRAFT.replace("status: draft", 'status: ""'),
        f"---\n{WITHOUT_STATUS}",
        json.dumps(YAML(typ="safe").load(WITHOUT_STATUS)),
        "dataContractSpecification: 1.1.0\nid: a\ninfo:\n  title: A\n  version: 1.0.0\n  status: proposed\n"
        "models:\n  orders:\n    fields:\n      amount: {type: double}\n",
    ],
)
def test_a_draft_in_any_form_becomes_active(source):
    assert parse_contract(source, ("sales",)).contract.status == "draft"
    assert parse_contract(with_status(source, "active"), ("sales",)).contract.status == "active"
