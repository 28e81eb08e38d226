"""Checks random commits and lifecycle steps against a model that shares no code with the catalog."""

import itertools
from dataclasses import dataclass, field, replace

import duckdb
import pytest
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from tests.support import lakes, views
from tests.support.lakes import new_schema, ok, schema, violated_rules

DAY = 86_400
NOTICE_DAYS = 7
NAMES = st.sampled_from("abcde")
CONSUMERS = st.sampled_from(["finance", "ml"])
POSITIONS = st.integers(0, 5)
OUTCOMES = {
    *("accepted", "refused", "view refused", "view breached"),
    *("ran out", "approved", "approved again", "unsigned", "unsigned again"),
    *("signature followed", "altered", "altered under a later notice", "view on a versioned name"),
}


@pytest.mark.slow
def test_signed_queries_are_protected_until_notice_ends_and_harmless_changes_pass(tmp_path):
    with lakes.in_thread(tmp_path, workers=False) as lake, duckdb.connect() as duck:
        numbers, outcomes = itertools.count(), set()
        run_state_machine_as_test(
            lambda: LifecycleModel(lake, duck, f"t{next(numbers)}", outcomes),
            settings=settings(max_examples=60, stateful_step_count=40, phases=[Phase.generate]),
        )
    assert outcomes == OUTCOMES


@dataclass(frozen=True)
class Version:
    major: int
    names: dict[int, str]  # of the promised columns, by field id


@dataclass(frozen=True)
class Notice:
    last_day: int
    successor: Version | None
    approved: set[str] = field(default_factory=set)


def pick(items, position):
    return sorted(items)[position % len(items)]


class LifecycleModel(RuleBasedStateMachine):
    """A table with a contract, and a view with a contract of its own that filters on one of the table's columns."""

    def __init__(self, lake, duck, name, outcomes):
        super().__init__()
        self.lake, self.duck, self.id, self.outcomes = lake, duck, name, outcomes
        self.table, self.view = f"{name}.orders", f"{name}.report"
        self.field_ids, self.majors = itertools.count(4), itertools.count(1)
        self.day = 0
        self.columns = {1: "a", 2: "b", 3: "c"}
        self.widened = set()
        self.in_force, self.notice = None, None
        self.signed = {}  # the names that each consumer has signed for, or None for all
        self.queries = {}  # the columns that each consumer reads under the table's own name
        lake.create(self.table, schema(*self.fields(self.columns, self.widened)))
        self.apply({1: "a", 2: "b"})
        self.view_reads = (None, "c")  # a major version or the table itself, and a column
        self.view_is_signed = False
        views.create_view(lake, self.view, self.view_sql(), one="int")
        lake.apply("- {name: one, logicalType: integer}", self.view, id=self.view)

    @staticmethod
    def fields(columns, widened):
        return [lakes.field(id, name, "long" if id in widened else "int") for id, name in columns.items()]

    @property
    def versions(self):
        return list(filter(None, (self.in_force, self.notice and self.notice.successor)))

    def losses(self, successor):
        """Returns what becomes of each name that the successor does not keep: another name, or None."""
        after = successor.names if successor else {}
        return {name: after.get(id) for id, name in self.in_force.names.items() if after.get(id) != name}

    def affected(self, successor):
        lost = self.losses(successor).keys()
        return {who for who, names in self.signed.items() if not successor or lost & (names or lost)}

    def settle(self):
        notice = self.notice
        if not notice or (self.day < notice.last_day and self.affected(notice.successor) - notice.approved):
            return
        losses = self.losses(notice.successor)
        for who in self.affected(notice.successor):  # the only way in which a query loses its protection
            self.outcomes.add("approved" if who in notice.approved else "ran out")
            self.queries[who] = {id: name for id, name in self.queries[who].items() if name not in losses}
            if names := self.signed[who]:
                self.signed[who] = {losses.get(name) or name for name in names}
                if self.signed[who] != names:
                    self.outcomes.add("signature followed")
        self.in_force, self.notice = notice.successor, None
        if self.in_force is None:
            self.signed = {}
        if self.view_reads[0] is not None:
            self.replace_view(0, None)

    def give_notice(self, successor):
        notice = self.notice
        if notice and (notice.successor is None or (successor and self.is_announced(successor))):
            self.notice = replace(notice, successor=successor)
        else:
            self.notice = Notice(self.day + NOTICE_DAYS, successor)
        self.settle()
        if notice and self.view_reads[0] is not None:
            self.replace_view(0, None)

    def is_announced(self, successor):
        announced = self.losses(self.notice.successor)
        losses = self.losses(successor).items()
        return all(name in announced and announced[name] in (None, new_name) for name, new_name in losses)

    def apply(self, names):
        version = Version(next(self.majors), names)
        properties = (f"- {{name: {name}, id: c{id}, logicalType: integer}}" for id, name in names.items())
        self.lake.apply("\n".join(properties), self.table, id=self.id, version=f"{version.major}.0.0")
        if self.in_force:
            self.give_notice(version)
        else:
            self.in_force = version

    def view_sql(self):
        major, column = self.view_reads
        return f"SELECT 1 AS one FROM {self.table}{f'__v{major}' if major else ''} WHERE {column} > 0"

    def view_works(self, columns):
        """DuckDB decides, on a table with those columns. A versioned name has its promised ones throughout."""
        if self.view_reads[0] is not None:
            return True
        source = f"(SELECT {', '.join(f'1 AS {name}' for name in columns.values())})"
        try:
            self.duck.sql(self.view_sql().replace(self.table, source))
        except duckdb.BinderException:
            return False
        return True

    def commit(self, after, widened):
        promised = self.in_force.names if self.in_force else {}
        guarded = {id for version in self.versions for id in version.names}
        breaks_table = any(
            id not in after or after[id] not in (self.columns[id], promised.get(id)) for id in guarded
        )
        with_values = {id: name for id, name in after.items() if id in self.columns}
        breaks_view = self.view_works(self.columns) and not self.view_works(with_values or {0: "other"})
        reply = self.lake.commit(new_schema(self.fields(after, widened)), self.table)
        if breaks_table or (breaks_view and self.view_is_signed):
            rules = set(violated_rules(reply))
            if self.view_reads[0] is None:
                assert ("view-broken" in rules) == (breaks_view and self.view_is_signed), reply.text
            assert bool(rules - {"view-broken"}) == breaks_table, reply.text
            self.outcomes.add("refused" if breaks_table else "view refused")
            return False
        ok(reply)
        self.outcomes.add("view breached" if breaks_view else "accepted")
        self.columns, self.widened = after, widened
        return True

    @initialize(positions=st.sets(POSITIONS, max_size=1), renames=st.integers(0, 2))
    def start(self, positions, renames):
        """Most runs start with signatures, and some with a table that is one or two renames behind."""
        self.sign_view(is_signed=True)
        self.sign("finance", positions)
        for number in range(renames):
            if number:
                self.approve(0, "approve")
            self.revise_with_a_rename(0)

    @rule(how=st.sampled_from(["add", "drop", "re-add", "widen", "swap"]), name=NAMES, other=NAMES)
    def change(self, how, name, other):
        others = {id: column for id, column in self.columns.items() if column != name}
        after, widened = self.columns, self.widened
        if how == "re-add" or (how == "add" and others == self.columns):
            after = others | {next(self.field_ids): name}
        elif how == "drop":
            after = others or after
        elif how == "widen":
            widened = widened | (after.keys() - others.keys())
        elif how == "swap":  # a rename, if the other name is free
            after = {id: {name: other, other: name}.get(column, column) for id, column in after.items()}
        self.commit(after, widened)

    @precondition(lambda self: any(version.names.items() - self.columns.items() for version in self.versions))
    @rule(position=POSITIONS)
    def alter(self, position):
        """Gives a column the name that it has in the version in force, or too early, in the waiting one."""
        id, name = pick(
            {item for version in self.versions for item in version.names.items()} - self.columns.items(),
            position,
        )
        if self.commit(self.columns | {id: name}, self.widened):
            is_renamed_again = self.versions[-1].names.get(id, name) != name
            self.outcomes.add("altered under a later notice" if is_renamed_again else "altered")

    @precondition(lambda self: not (self.notice and self.notice.successor is None))
    @rule(positions=st.sets(POSITIONS, min_size=1))
    def revise(self, positions):
        promised = self.in_force.names if self.in_force else {}
        ids = {pick(self.columns, position) for position in positions}
        names = {id: promised.get(id, self.columns[id]) for id in sorted(ids)}
        if names != promised:
            self.apply(names)

    @precondition(lambda self: self.in_force and not (self.notice and self.notice.successor is None))
    @rule(position=POSITIONS)
    def revise_with_a_rename(self, position):
        names = self.in_force.names
        self.apply(names | {pick(names, position): f"n{next(self.field_ids)}"})

    @precondition(lambda self: self.in_force)
    @rule(who=CONSUMERS, positions=st.sets(POSITIONS))
    def sign(self, who, positions):
        promised = self.in_force.names
        names = {pick(promised.values(), position) for position in positions}
        self.lake.step("sign", self.id, consumer=who, columns=sorted(names))
        self.signed[who] = names or None
        readable = promised.items() & self.columns.items()
        self.queries[who] = {id: name for id, name in readable if not names or name in names}
        self.settle()

    @precondition(lambda self: self.in_force)
    @rule()
    def terminate(self):
        self.lake.step("terminate", self.id)
        self.give_notice(None)

    @precondition(lambda self: self.notice)
    @rule()
    def withdraw(self):
        self.lake.step("withdraw", self.id)
        self.notice = None
        if self.view_reads[0] is not None:
            self.replace_view(0, None)

    @precondition(lambda self: self.signed)
    @rule(position=POSITIONS, step=st.sampled_from(["approve", "approve", "release"]))
    def approve(self, position, step):
        who = pick(self.signed, position)
        self.lake.step(step, self.id, consumer=who)
        if self.notice:
            self.notice.approved.add(who)
            self.settle()
        elif step == "release":
            del self.signed[who], self.queries[who]
        else:
            self.outcomes.add("approved again")

    @rule(who=CONSUMERS)
    def unsign(self, who):
        assert self.lake.step("unsign", self.id, consumer=who)["changed"] == (who in self.signed)
        self.outcomes.add("unsigned" if who in self.signed else "unsigned again")
        self.signed.pop(who, None)
        self.queries.pop(who, None)
        if self.notice:
            self.notice.approved.discard(who)
        self.settle()

    @rule(position=POSITIONS, version=st.sampled_from([None, 0, -1]))
    def replace_view(self, position, version):
        """The model also calls this to move the view off a name that is about to end."""
        if version is not None and self.versions:
            chosen = self.versions[version]
            self.view_reads = (chosen.major, pick(chosen.names.values(), position))
            self.outcomes.add("view on a versioned name")
        else:
            self.view_reads = (None, pick(self.columns.values(), position))
        ok(views.replace_view(self.lake, self.view, self.view_sql(), one="int"))

    @rule(is_signed=st.sampled_from([True, True, False]))
    def sign_view(self, is_signed):
        self.lake.step("sign" if is_signed else "unsign", self.view, consumer="finance")
        self.view_is_signed = is_signed

    @rule(days=st.sampled_from([1, 6, 7]))
    def wait(self, days):
        self.day += days
        self.lake.clock.ahead += days * DAY
        self.settle()

    def loaded(self, name):
        metadata = self.lake.load(name)["metadata"]
        (current,) = (
            item for item in metadata["schemas"] if item["schema-id"] == metadata["current-schema-id"]
        )
        return {column["id"]: column["name"] for column in current["fields"]}

    @invariant()
    def every_signed_query_works(self):
        present = self.loaded(self.table)
        assert present == self.columns
        for query in self.queries.values():
            assert query.items() <= present.items()

    @invariant()
    def each_version_can_be_read_with_its_columns(self):
        for version in self.versions:
            assert self.loaded(f"{self.table}__v{version.major}") == version.names

    @invariant()
    def the_signatures_are_as_expected(self):
        shown = ok(self.lake.manage("GET", f"contracts/{self.id}"))
        assert {item["consumer"]: set(item["columns"]) or None for item in shown["signatures"]} == self.signed
        awaited = self.affected(self.notice.successor) - self.notice.approved if self.notice else set()
        assert set(shown["notice"]["awaited"] if shown["notice"] else ()) == awaited
