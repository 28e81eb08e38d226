"""Tests which changes to a table break a view. DuckDB judges each answer by binding the same query."""

import duckdb
import pytest

from lakepact_contracts.rules import TableChange
from lakepact_contracts.rules.views import ViewBroken
from lakepact_contracts.views import problems
from lakepact_contracts.views.definition import MAX_SQL_LENGTH, ViewDefinition
from lakepact_iceberg.metadata.table import Table
from tests.support.lakes import field, schema
from tests.support.tables import NOW, new_table
from tests.support.views import view_schema, view_version

COVERED_RULES = {ViewBroken.name}

TABLES = {
    "orders": {"id": "int", "buyer": "int", "amount": "int", "note": "string", "address": ("city", "zip")},
    "buyers": {"buyer": "int", "name": "string", "country": "string"},
}
COLUMNS = [(table, column) for table, columns in TABLES.items() for column in columns]
QUERIES = [
    "SELECT id FROM orders",
    "SELECT ID, Orders.Amount FROM sales.ORDERS",
    "SELECT id FROM orders WHERE amount > 0",
    "SELECT count(*) AS n FROM orders",
    "SELECT * FROM orders",
    "SELECT * EXCLUDE (note) FROM orders",
    "SELECT id FROM (SELECT * FROM orders) AS o",
    "SELECT id FROM (SELECT id, note FROM orders) AS o",
    "SELECT b.* FROM orders o JOIN buyers b ON o.buyer = b.buyer",
    "SELECT id, name FROM orders JOIN buyers USING (buyer)",
    "SELECT address.city FROM orders",
    "SELECT o.address.zip AS zip FROM orders AS o",
    "SELECT buyer FROM orders GROUP BY buyer HAVING sum(amount) > 0",
    "SELECT amount * 2 AS twice FROM orders ORDER BY twice, id",
    "SELECT id AS note FROM orders ORDER BY note",
    "SELECT rank() OVER (PARTITION BY buyer ORDER BY amount) AS place FROM orders",
    "SELECT id FROM orders o WHERE EXISTS (SELECT 1 FROM buyers b WHERE b.buyer = o.buyer AND country = 'x')",
    "SELECT id FROM orders WHERE note IN (SELECT name FROM buyers)",
    "WITH orders AS (SELECT name AS id FROM buyers) SELECT id FROM orders",
    "WITH orders AS (SELECT id FROM orders WHERE note = 'x') SELECT * FROM orders",
    "WITH big (a, b) AS (SELECT id, amount FROM orders) SELECT a FROM big",
    "SELECT id FROM orders WHERE amount.abs() > 1 AND orders.note.lower() = 'x'",
    "SELECT [x + amount FOR x IN [id] IF x > buyer] AS sums FROM orders",
    "SELECT list_filter([id], note -> note > amount) AS kept FROM orders",
    "SELECT buyer FROM orders UNION ALL SELECT buyer FROM buyers",
    "SELECT 'amount' AS label, id FROM orders -- note",
]


def iceberg_table(columns):
    fields = []
    for number, (name, kind) in enumerate(columns.items(), 1):
        members = (field(number * 10 + index, member, "string") for index, member in enumerate(kind))
        fields.append(field(number, name, kind if isinstance(kind, str) else schema(*members)))
    return new_table(schema(*fields))


def catalog(tables):
    known = {("sales", name): iceberg_table(columns) for name, columns in tables.items()}
    return lambda name: known.get(tuple(part.lower() for part in name))


def definition(sql, columns, dialect="duckdb"):
    metadata = {
        "view-uuid": "v",
        "current-version-id": 1,
        "schemas": [view_schema(columns) | {"schema-id": 0}],
        "versions": [view_version(sql, dialect=dialect)],
    }
    return ViewDefinition.parse(("sales", "view"), Table(metadata))


@pytest.fixture(scope="module")
def columns_in_duckdb():
    """Returns the columns that a query gives on some tables, or None if it fails."""

    def sql_type(kind):
        return kind if isinstance(kind, str) else f"STRUCT({', '.join(f'{name} TEXT' for name in kind)})"

    def bind(sql, tables):
        for name, columns in tables.items():
            duck.execute(
                f"CREATE OR REPLACE TABLE {name} ({', '.join(f'{key} {sql_type(kind)}' for key, kind in columns.items())})"
            )
        try:
            return duck.sql(sql).columns
        except duckdb.BinderException:
            return None

    with duckdb.connect() as duck:
        duck.execute("CREATE SCHEMA sales; USE sales")
        yield bind


def changed(table, **columns):
    """A column that is given as None is dropped."""
    return TABLES | {table: {name: kind for name, kind in (TABLES[table] | columns).items() if kind}}


def breaks(view, tables):
    return [problem.text for problem in problems.new_problems(view, catalog(TABLES), catalog(tables))]


@pytest.mark.parametrize("sql", QUERIES)
def test_a_change_breaks_a_view_exactly_if_duckdb_can_no_longer_give_its_columns(columns_in_duckdb, sql):
    names = columns_in_duckdb(sql, TABLES)
    view = definition(sql, dict.fromkeys(names, "unknown"))
    assert not any(problem.certain for problem in problems.analyse(view, catalog(TABLES)).problems)
    changes = [changed(table, **{column: None}) for table, column in COLUMNS]
    changes += [changed("orders", extra="int"), changed("buyers", id="int")]
    for tables in changes:
        still_works = set(names) <= set(columns_in_duckdb(sql, tables) or ())
        assert bool(breaks(view, tables)) != still_works, tables


@pytest.mark.parametrize(
    ("sql", "declared", "is_broken"),
    [
        ("SELECT amount FROM orders", "int", True),
        ("SELECT coalesce(max(amount), 0) AS amount FROM orders", "int", True),
        ("SELECT amount FROM orders", "long", False),
        ("SELECT CAST(amount AS INT) AS amount FROM orders", "int", False),
        ("SELECT id AS amount FROM orders WHERE amount > 0", "int", False),
    ],
)
def test_a_widening_breaks_a_view_that_declares_the_narrow_type(sql, declared, is_broken):
    assert bool(breaks(definition(sql, {"amount": declared}), changed("orders", amount="long"))) == is_broken


def test_a_name_that_would_silently_move_to_the_outer_query_breaks_the_view():
    view = definition("SELECT id FROM orders WHERE buyer IN (SELECT buyer FROM buyers)", {"id": "int"})
    assert breaks(view, changed("buyers", buyer=None)) == ["reads a column 'buyer' that does not exist"]


def with_items(*members):
    element = schema(*(field(10 + index, member) for index, member in enumerate(members)))
    items = {"type": "list", "element-id": 2, "element": element, "element-required": False}
    return lambda name: new_table(schema(field(1, "items", items))) if name[-1] == "orders" else None


@pytest.mark.parametrize(
    ("dialect", "sql", "needs_both"),
    [
        ("spark", "SELECT item.sku FROM orders LATERAL VIEW explode(items) e AS item", False),
        ("spark", "SELECT item.sku FROM orders LATERAL VIEW OUTER posexplode(items) e AS place, item", False),
        ("spark", "SELECT item.sku FROM (SELECT explode(items) AS item FROM orders)", False),
        ("spark", "SELECT 1 FROM orders WHERE exists(items, item -> item.sku > 1)", False),
        ("duckdb", "SELECT 1 FROM orders WHERE len([item.sku FOR item IN items]) > 0", False),
        ("duckdb", "SELECT item.sku FROM orders, unnest(items) AS t (item)", False),
        ("spark", "SELECT a FROM orders LATERAL VIEW inline(items) e AS a, b", True),
        ("trino", "SELECT a FROM orders CROSS JOIN UNNEST(items) WITH ORDINALITY AS t (a, b, place)", True),
    ],
)
def test_a_member_of_a_lists_elements_is_followed(dialect, sql, needs_both):
    view = definition(sql, {"sku": "long"}, dialect)
    before = with_items("sku", "price")
    assert not any(problem.certain for problem in problems.analyse(view, before).problems)
    assert problems.new_problems(view, before, with_items("price"))
    assert bool(problems.new_problems(view, before, with_items("sku"))) == needs_both


def test_names_that_are_given_to_a_star_by_position_need_its_columns_to_stay():
    view = definition("SELECT a FROM (SELECT * FROM buyers) AS t (a, b, c)", {"a": "int"}, "spark")
    assert breaks(view, changed("orders", note=None)) == []
    for tables in (changed("buyers", name=None), changed("buyers", extra="int")):
        assert "names columns by their position" in breaks(view, tables)[0]


def test_a_member_of_a_struct_is_followed():
    view = definition("SELECT address.city FROM orders", {"city": "string"})
    assert breaks(view, changed("orders", address=("city",))) == []
    assert breaks(view, changed("orders", address=("zip",))) == [
        "reads a column 'address.city' that does not exist"
    ]


@pytest.mark.parametrize(
    ("dialect", "sql"),
    [
        ("spark", "SELECT `id` FROM lake.sales.`orders` LATERAL VIEW explode(split(note, ',')) t AS word"),
        ("spark", "SELECT size(filter(array(1), x -> x > length(note))) AS id FROM orders"),
        ("trino", "SELECT \"id\" FROM iceberg.sales.orders CROSS JOIN UNNEST(split(note, ',')) AS t (word)"),
    ],
)
def test_each_engines_own_syntax_and_catalog_name_are_understood(dialect, sql):
    view = definition(sql, {"id": "int"}, dialect)
    assert problems.analyse(view, catalog(TABLES)).problems == set()
    assert breaks(view, changed("orders", amount=None)) == []
    assert breaks(view, changed("orders", note=None)) == ["reads a column 'note' that does not exist"]


@pytest.mark.parametrize(
    ("sql", "reason"),
    [
        ("SELECT 'secret' FROM FROM", "could not be parsed"),
        ("DROP TABLE secret", "is not a query"),
        ("SELECT id FROM IDENTIFIER('sec' || 'ret')", "IDENTIFIER()"),
        ("SELECT " + "(" * 5000 + "1" + ")" * 5000, "its SQL"),
        ("SELECT 1 -- " + "x" * MAX_SQL_LENGTH, "longer than"),
        ("SELECT *, * FROM (" * 25 + "SELECT * FROM orders" + ") t" * 25, "too many columns"),
    ],
    ids=range(6),
)
def test_sql_that_cannot_be_analysed_gives_a_reason_that_does_not_quote_it(sql, reason):
    analysis = problems.analyse(definition(sql, {"id": "int"}, "spark"), catalog(TABLES))
    assert reason in analysis.unreadable
    assert "secret" not in analysis.unreadable


@pytest.mark.parametrize(
    ("after", "column", "description"),
    [
        ({"id": "int"}, ("amount",), "Dropping column 'amount' of sales.orders"),
        ({"id": "int", "total": "int"}, ("amount",), "Renaming column 'amount' of sales.orders to 'total'"),
        (
            {"id": "int", "amount": "long"},
            ("amount",),
            "Changing column 'amount' of sales.orders from int to long",
        ),
        ({"id": "int", "amount": "int", "name": "int"}, ("name",), "Adding column 'name' to sales.orders"),
        (None, (), "Dropping sales.orders"),
    ],
)
def test_the_violation_names_the_change(after, column, description):
    before = iceberg_table({"id": "int", "amount": "int"})
    change = TableChange(("sales", "orders"), before, after and iceberg_table(after), NOW)
    violation = ViewBroken.caused_by(change, column, "")
    assert (violation.rule, violation.path, violation.description) == ("view-broken", column, description)
