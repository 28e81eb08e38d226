"""Train a model of arrival delays on the data that a run has pinned.

python train.py RUN_ID    train once; the same id always gives the same model
python train.py           listen on TRAINER_PORT for the trigger's webhook

If MLFLOW_TRACKING_URI is set, each model is logged to MLflow.
"""

import hashlib
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
from sklearn.linear_model import Ridge
from standardwebhooks import Webhook, WebhookVerificationError

import lakepact

FEATURES = ("dep_delay", "distance", "hour")


def train(run_id):
    with lakepact.run(id=run_id, parameters={"alpha": 1.0}) as run:
        flights = run.read("nyc.flights", selected_fields=(*FEATURES, "arr_delay")).drop_null()
        # A snapshot fixes the rows, not their order.
        flights = flights.sort_by([(name, "ascending") for name in flights.column_names])
        features = np.column_stack([flights[name] for name in FEATURES])
        model = Ridge(run.parameters["alpha"]).fit(features, flights["arr_delay"])
        run.metrics = {"rows": len(flights), "model": hashlib.sha256(model.coef_.tobytes()).hexdigest()}
        if os.environ.get("MLFLOW_TRACKING_URI"):
            log_to_mlflow(run, model)
        print(run.metrics["model"], flush=True)


def log_to_mlflow(run, model):
    import mlflow

    from lakepact.mlflow import log_inputs

    with mlflow.start_run():
        log_inputs(run)
        mlflow.log_params(run.parameters)
        mlflow.log_metric("rows", run.metrics["rows"])
        mlflow.sklearn.log_model(
            model, name="delays", registered_model_name="delay-model", pip_requirements=["scikit-learn"]
        )


def listen():
    webhook = Webhook(os.environ["TRAINER_SECRET"])
    trainer = ThreadPoolExecutor(1)
    started = set()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            try:
                event = webhook.verify(
                    self.rfile.read(int(self.headers["content-length"])), dict(self.headers)
                )
            except WebhookVerificationError:
                self.send_error(401)
                return
            if (run_id := event["data"]["run_id"]) not in started:  # a delivery may come twice
                started.add(run_id)
                trainer.submit(train, run_id)
            self.send_response(202)
            self.end_headers()

    HTTPServer(("127.0.0.1", int(os.environ["TRAINER_PORT"])), Handler).serve_forever()


if __name__ == "__main__":
    if len(sys.argv) > 1:
        train(sys.argv[1])
    else:
        listen()
