"""Tests the database migrations."""

from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest
from alembic import command as alembic
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext
from sqlalchemy import inspect

from lakepact_app import migrations, wiring
from lakepact_app.migrations import locking
from lakepact_app.settings import Settings
from lakepact_common.db import upgrades
from lakepact_common.db.engine import Database, metadata
from lakepact_common.errors import ConfigurationError
from tests.support.lakes import command


def test_the_migrations_build_the_tables_that_the_code_declares(database_url):
    assert "Migrated to revision" in command("migrate", LAKEPACT_DATABASE_URL=database_url).out
    assert "up to date" in command("migrate", LAKEPACT_DATABASE_URL=database_url).out
    with Database(database_url).read() as connection:
        assert compare_metadata(MigrationContext.configure(connection), metadata) == []


def test_servers_that_start_together_migrate_once(postgres):
    url = postgres.database()
    with ThreadPoolExecutor(3) as pool:
        found = [before for before, _ in pool.map(migrations.migrate, [Database(url) for _ in range(3)])]
    assert found.count(None) == 1


def test_a_database_from_a_newer_release_is_refused(database_url, tmp_path):
    migrations.migrate(database := Database(database_url))
    with database.write() as connection:
        connection.exec_driver_sql("UPDATE alembic_version SET version_num = '9999'")
    with pytest.raises(ConfigurationError, match="newer Lakepact"):
        wiring.assemble(Settings.load(data=tmp_path, database_url=database_url))


def at_revision(url, revision):
    database = Database(url)
    with database.write() as connection:
        alembic.upgrade(migrations.config(connection), revision)
    return database


def test_a_server_starts_on_a_newer_revision_until_that_upgrade_is_finished(postgres, tmp_path):
    database = at_revision(url := postgres.database(), "head")
    settings = Settings.load(data=tmp_path, database_url=url)
    with database.write() as connection:  # what the next release's `migrate` leaves
        connection.exec_driver_sql("UPDATE alembic_version SET version_num = '9999'")
        upgrades.begin(connection, migrations.latest_revision())

    wiring.assemble(settings).database.close()
    assert "up to date, at revision 9999" in command("migrate", LAKEPACT_DATABASE_URL=url).out
    assert "Finish with that newer" in command("migrate", "--finish", LAKEPACT_DATABASE_URL=url).err

    with database.write() as connection:
        upgrades.begin(connection, "9998")
    with pytest.raises(ConfigurationError, match="newer Lakepact"):
        wiring.assemble(settings)


def test_a_migration_gives_way_to_a_long_transaction_and_names_its_table(postgres, monkeypatch):
    database = at_revision(url := postgres.database(), "0001")
    monkeypatch.setattr(locking, "ATTEMPTS", 2)
    with psycopg.connect(url) as backup:
        backup.execute("CREATE TABLE not_ours (id int PRIMARY KEY)")
        backup.commit()
        backup.execute("SELECT FROM jobs")
        with pytest.raises(
            ConfigurationError, match="Nothing was migrated, because the table jobs stays locked"
        ):
            migrations.migrate(database)
        backup.rollback()
        backup.execute("SELECT FROM not_ours")
        monkeypatch.undo()
        assert migrations.migrate(database) == ("0001", migrations.latest_revision())


def schema_of(connection):
    inspector = inspect(connection)
    return {
        table: {
            "columns": {
                column["name"]: (str(column["type"]), column["nullable"], column["default"])
                for column in inspector.get_columns(table)
            },
            "key": inspector.get_pk_constraint(table)["constrained_columns"],
            "unique": [index["column_names"] for index in inspector.get_indexes(table) if index["unique"]],
            "checks": inspector.get_check_constraints(table),
            "references": inspector.get_foreign_keys(table),
        }
        for table in inspector.get_table_names()
    }


def obstacles(old, new):
    """Yields each difference between two schemas that could fail a statement written for the old one."""
    for table in old.keys() - new.keys():
        yield f"{table} is gone"
    for table, after in new.items():
        if (before := old.get(table)) is None:
            for reference in after["references"]:
                if reference["referred_table"] in old and "ondelete" not in reference["options"]:
                    yield f"{table} blocks deletes from {reference['referred_table']}"
            continue
        for name, column in before["columns"].items():
            if after["columns"].get(name) != column:
                yield f"{table}.{name} has changed"
        for name, (_, is_nullable, default) in after["columns"].items():
            if name not in before["columns"] and not is_nullable and default is None:
                yield f"{table}.{name} is new and required"
        for constraint in ("key", "unique", "checks", "references"):
            if before[constraint] != after[constraint]:
                yield f"{table} has other constraints"


def test_migrations_only_add_what_the_oldest_compatible_release_can_ignore(postgres):
    url = postgres.database()
    with at_revision(url, migrations.OLDEST_COMPATIBLE).read() as connection:
        old = schema_of(connection)
    with at_revision(url, "head").write() as connection:
        assert list(obstacles(old, schema_of(connection))) == []

        connection.exec_driver_sql(
            "DROP TABLE inbox; ALTER TABLE jobs DROP error, ADD owner text NOT NULL, ADD UNIQUE (lane);"
            "CREATE TABLE notes (id text REFERENCES entries)"
        )
        assert sorted(obstacles(old, schema_of(connection))) == [
            "inbox is gone",
            "jobs has other constraints",
            "jobs.error has changed",
            "jobs.owner is new and required",
            "notes blocks deletes from entries",
        ]
