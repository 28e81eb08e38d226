"""`client.runs` and `client.triggers`."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict
from typing import Any, Literal

from lakepact.api.base import ApiGroup, as_list, fetch_newest, parse, parse_all
from lakepact.results import ApplyResult, ResourceInfo, RunInfo, RunOutputInfo


class RunsApi(ApiGroup):
    """These methods manage the records of runs. To read a run's data in a job, use `lakepact.run`."""

    def list(self, *, trigger: str | None = None, limit: int | None = None) -> Sequence[RunInfo]:
        """Returns runs, newest first."""
        return parse_all(
            RunInfo, fetch_newest(self._within, "runs", key="runs", limit=limit, trigger=trigger)
        )

    def get(self, run: str) -> RunInfo:
        """Returns the run with an id."""
        return parse(RunInfo, self._within("GET", "runs", run))

    def start(self, inputs: str | Iterable[str], *, branches: Mapping[str, str] | None = None) -> RunInfo:
        """Starts a run and pins its input tables. `branches` names the branch of any input not read from `main`."""
        body = {"inputs": as_list(inputs), "branches": dict(branches or {})}
        return parse(RunInfo, self._within("POST", "runs", body=body))

    def report(
        self,
        run: str,
        *,
        status: Literal["running", "succeeded", "failed"] | None = None,
        git_commit: str | None = None,
        parameters: Mapping[str, Any] | None = None,
        metrics: Mapping[str, Any] | None = None,
        outputs: Iterable[RunOutputInfo] | None = None,
    ) -> RunInfo:
        """Updates a run's record. Fields that you leave out keep their values."""
        fields = {
            "status": status,
            "git_commit": git_commit,
            "parameters": None if parameters is None else dict(parameters),
            "metrics": None if metrics is None else dict(metrics),
            "outputs": None if outputs is None else [asdict(output) for output in outputs],
        }
        body = {name: value for name, value in fields.items() if value is not None}
        return parse(RunInfo, self._within("POST", "runs", run, "report", body=body))

    def release(self, run: str) -> RunInfo:
        """Unpins a run's snapshots. Once they expire, the run cannot be repeated."""
        return parse(RunInfo, self._within("POST", "runs", run, "release"))

    def release_many(
        self,
        *,
        trigger: str | None = None,
        older_than: str | None = None,
        keep: int | None = None,
        include_running: bool = False,
        dry_run: bool = False,
    ) -> Sequence[str]:
        """Releases your runs of a trigger, or those older than a duration such as `30d`, and returns their ids.

        `keep` leaves that many of the trigger's newest runs.
        """
        body = {
            "trigger": trigger,
            "older_than": older_than,
            "keep": keep,
            "include_running": include_running,
            "dry_run": dry_run,
        }
        released: list[str] = []
        while True:
            page = self._within("POST", "runs", "release", body=body)
            released += page["runs"]
            if not page["remaining"]:
                return released


class TriggersApi(ApiGroup):
    def list(self) -> Sequence[ResourceInfo]:
        """Returns the triggers that you hold."""
        return parse_all(ResourceInfo, self._within("GET", "triggers")["resources"])

    def get(self, name: str) -> ResourceInfo:
        """Returns a trigger, without its secrets."""
        return parse(ResourceInfo, self._within("GET", "triggers", name))

    def apply(self, name: str, spec: Mapping[str, Any]) -> ApplyResult:
        """Creates or replaces a trigger. `spec` has the other keys of its YAML file, such as `inputs`."""
        resource = {**spec, "kind": "Trigger", "name": name}
        reply = self._within("POST", "resources", body={"resources": [resource]})
        return parse(ApplyResult, reply["resources"][0])

    def fire(self, name: str) -> RunInfo:
        """Requests a run now, whether or not the trigger's conditions are met."""
        return parse(RunInfo, self._within("POST", "triggers", name, "fire"))

    def pause(self, name: str) -> ResourceInfo:
        """Stops a trigger from firing. It keeps counting changed rows."""
        return parse(ResourceInfo, self._within("POST", "triggers", name, "pause", body={"paused": True}))

    def resume(self, name: str) -> ResourceInfo:
        """Lets a paused trigger fire again."""
        return parse(ResourceInfo, self._within("POST", "triggers", name, "pause", body={"paused": False}))

    def delete(self, name: str) -> None:
        """Deletes a trigger. Its runs stay, and keep their pins."""
        self._within("DELETE", "triggers", name)
