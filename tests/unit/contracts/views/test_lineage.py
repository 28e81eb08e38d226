import pytest

from lakepact_contracts.views import lineage
from lakepact_contracts.views.definition import ViewDefinition
from lakepact_iceberg.metadata.table import Table
from tests.support.lakes import ORDERS, field, schema
from tests.support.views import view_version


def sources(sql):
    """Returns the sources of a view's one column. A computed one ends in `*`."""
    table = Table({"schemas": [ORDERS | {"schema-id": 0}], "current-schema-id": 0, "table-uuid": "t"})
    view = Table(
        {
            "view-uuid": "v",
            "schemas": [schema(field(1, "x")) | {"schema-id": 0}],
            "versions": [view_version(sql)],
            "current-version-id": 1,
        }
    )
    found = lineage.sources(ViewDefinition.parse(("sales", "v"), view), {("sales", "orders"): table}.get)
    return found if found is None else {".".join(item.source) + "*" * item.computed for item in found}


@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        ("SELECT amount AS x FROM orders WHERE note = 'a' ORDER BY order_id", {"amount"}),
        ("SELECT o.customer.city AS x FROM sales.orders o", {"customer.city"}),
        ("SELECT concat(note, CAST(amount AS string)) AS x FROM orders", {"note*", "amount*"}),
        ("SELECT CASE WHEN note = 'a' THEN amount END AS x FROM orders", {"note*", "amount*"}),
        ("WITH t AS (SELECT sum(amount) AS x FROM orders GROUP BY note) SELECT * FROM t", {"amount*"}),
        ("SELECT s.a AS x FROM (SELECT named_struct('a', amount) AS s FROM orders)", {"amount*"}),
        ("SELECT amount AS x FROM orders UNION ALL SELECT order_id FROM orders", {"amount*", "order_id*"}),
        ("SELECT 1 AS x FROM orders", set()),
        ("SELECT x FROM elsewhere", set()),
        ("SELECT FROM WHERE", None),
    ],
)
def test_the_sources_of_a_column(sql, expected):
    assert sources(sql) == expected
