"""Rules about what a commit does: `appendOnly`, `maxDeletedPercent` and `batchSizeFactor`."""

import pytest
from pyiceberg.exceptions import ForbiddenError

from tests.support import lakes
from tests.support.lakes import ok, violated_rules
from tests.support.orders import NAME, amounts, create, orders, terms
from tests.support.snapshots import Writer

ID = "- {name: id}"


def advised(lake):
    return [advisory["rule"] for advisory in lake.events("table.updated")[-1]["data"]["advisories"]]


def test_an_append_only_table_loses_no_row_by_any_means(sqlite_server):
    lake = sqlite_server
    table = create(lake, 1, 2)
    first = table.current_snapshot().snapshot_id
    lake.apply(ID, sla=terms(appendOnly="true"))
    table.append(orders(3, first=3))
    for change in (
        lambda: table.delete("id = 1"),
        lambda: table.overwrite(orders(1, 2, 4, 5)),
        lambda: table.manage_snapshots().rollback_to_snapshot(first).commit(),
    ):
        with pytest.raises(ForbiddenError, match="rows-removed"):
            change()
    with lake.duckdb() as duck:
        for statement in (
            "DELETE FROM lake.sales.orders WHERE id = 1",
            "UPDATE lake.sales.orders SET amount = 0",
        ):
            with pytest.raises(Exception, match="rows-removed"):
                duck.execute(statement)
    assert violated_rules(lake.commit([{"action": "remove-snapshot-ref", "ref-name": "main"}])) == [
        "rows-removed"
    ]
    assert amounts(lake) == [1, 2, 3]


def test_an_append_only_table_can_be_compacted(sqlite_server):
    lake = sqlite_server
    table = create(lake, 1, 2)
    lake.apply(ID, sla=terms(appendOnly="true"))
    table.append(orders(3, first=3))
    table.update_schema().delete_column("note").commit()
    table.overwrite(table.scan().to_arrow())
    assert amounts(lake) == [1, 2, 3]


def test_a_summary_that_says_replace_does_not_hide_a_delete(sqlite_server):
    lake = sqlite_server
    create(lake, 1, 2)
    lake.apply(ID, sla=terms(appendOnly="true"))
    writer = Writer(lake)
    other_rows = writer.manifest(writer.file(orders(1, 9)))
    assert violated_rules(writer.commit(other_rows, operation="replace")) == ["rows-removed"]
    ok(writer.commit(writer.manifest(writer.file(orders(1, 2))), operation="replace"))


@pytest.mark.parametrize(
    ("term", "rule"),
    [({"appendOnly": "true"}, "rows-removed"), ({"maxDeletedPercent": 10}, "too-many-deleted")],
)
def test_a_rewrite_that_is_too_large_to_compare_is_never_passed_in_silence(tmp_path, term, rule):
    with lakes.in_thread(tmp_path, workers=False, check_mib=0.0001) as lake:
        table = create(lake, 1, 2)
        lake.apply(ID, sla=terms(**term))
        if "appendOnly" in term:
            with pytest.raises(ForbiddenError, match=rule):
                table.overwrite(orders(3, 4))
        else:
            table.overwrite(orders(3, 4))
            assert advised(lake) == [rule]


def test_a_commit_may_delete_its_share_and_no_more(sqlite_server):
    lake = sqlite_server
    table = create(lake, *range(100))
    lake.apply(ID, sla=terms(maxDeletedPercent=10))
    with pytest.raises(ForbiddenError, match=r"at least 11 of the 100 rows .*too-many-deleted"):
        table.delete("id <= 11")
    with lake.duckdb() as duck:
        duck.execute("DELETE FROM lake.sales.orders WHERE id <= 10")
        with pytest.raises(Exception, match="at least 10 of the 90 rows"):
            duck.execute("DELETE FROM lake.sales.orders WHERE id <= 20")
    with pytest.raises(ForbiddenError, match="too-many-deleted"):
        table.refresh().overwrite(orders(*range(90), first=1000))
    lake.step("override", reason="A cleanup.")
    table.refresh().delete("id <= 99")
    assert amounts(lake) == [99]


def test_a_row_that_is_written_back_with_its_key_is_not_deleted(sqlite_server):
    lake = sqlite_server
    table = create(lake, 1, 2)
    lake.apply("- {name: id, primaryKey: true}", sla=terms(maxDeletedPercent=0))
    table.overwrite(orders(7, 8))
    with pytest.raises(ForbiddenError, match="too-many-deleted"):
        table.overwrite(orders(7, 8, first=2))


def test_a_rebuild_may_not_shrink_the_table_by_more_than_the_cap(sqlite_server):
    lake = sqlite_server
    create(lake, *range(10))
    lake.apply(ID, sla=terms(maxDeletedPercent=10, rebuildWindow="1h"))
    lake.catalog.drop_table(NAME)
    rebuilt = create(lake)
    with pytest.raises(ForbiddenError, match="too-many-deleted"):
        rebuilt.append(orders(*range(8)))
    rebuilt.refresh().append(orders(*range(9)))
    assert len(amounts(lake)) == 9


def test_a_batch_far_from_the_usual_size_lands_with_a_warning(sqlite_server):
    lake = sqlite_server
    table = create(lake)
    lake.apply(ID, sla=terms(batchSizeFactor=3))
    warned = []
    for size in (9, 1000, 10, 11, 12, 36, 200, 2, 10):
        table.append(orders(*range(size)))
        warned += [size for rule in advised(lake) if rule == "unusual-batch-size"]
    assert warned == [200, 2]
    with lake.duckdb() as duck:
        duck.execute("UPDATE lake.sales.orders SET note = 'changed'")
    assert advised(lake) == []
    table.refresh()
    table.delete("id = 1")
    assert advised(lake) == []
