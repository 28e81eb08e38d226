"""Follows the MLflow guide, with a real MLflow store on SQLite."""

import pytest

import lakepact
from tests.support import orders
from tests.support.docs import snippets

pytestmark = pytest.mark.slow


def test_a_model_leads_back_to_the_rows_that_it_was_trained_on(
    sqlite_server, tmp_path, monkeypatch, mlflow_store
):
    import mlflow

    from lakepact.mlflow import log_inputs, run_id_of

    monkeypatch.setenv("LAKEPACT_URL", sqlite_server.url)
    table = orders.create(sqlite_server, 1.0, 2.0)
    train, find = snippets("docs/guides/mlflow.md", "Log a run's inputs", sqlite_server)
    trained, retrained, found = {}, {}, {}
    exec(train, trained)
    exec(train, retrained)  # the same snapshot, which MLflow stores as one dataset
    pinned = table.current_snapshot().snapshot_id
    table.refresh().overwrite(orders.orders(9.0))
    exec(find, found)
    assert sorted(found["training_rows"]["amount"].to_pylist()) == [1.0, 2.0]
    assert [found["again"].id, run_id_of("models:/churn/2")] == [trained["run"].id, retrained["run"].id]

    (logged,) = mlflow.last_active_run().inputs.dataset_inputs
    assert (logged.dataset.name, logged.dataset.digest) == ("sales.orders", str(pinned))
    assert {tag.key: tag.value for tag in logged.tags}["lakepact.run_id"] == retrained["run"].id
    assert mlflow.data.get_source(logged).load() == found["training_rows"]

    with pytest.raises(lakepact.LakepactError, match="No MLflow run is active"):
        log_inputs(trained["run"])
    with mlflow.start_run():
        other = mlflow.sklearn.log_model(trained["model"], name="other", pip_requirements=[])
    with pytest.raises(lakepact.LakepactError, match="was not logged in an MLflow run that called"):
        run_id_of(other.model_uri)
    with mlflow.start_run():
        log_inputs(trained["run"])
        with mlflow.start_run(nested=True):
            nested = mlflow.sklearn.log_model(trained["model"], name="nested", pip_requirements=[])
    assert run_id_of(nested.model_uri) == trained["run"].id
    sqlite_server.catalog.rename_table("sales.orders", "sales.renamed")
    with pytest.raises(lakepact.LakepactError, match="If the table was renamed"):
        mlflow.data.get_source(logged).load()
