"""`client.folders`."""

from os import PathLike
from pathlib import Path
from typing import Any

from lakepact.api.base import ApiGroup, parse
from lakepact.results import FolderResult


class FoldersApi(ApiGroup):
    def plan(
        self, path: str | PathLike[str], *, prune: bool = False, namespace: str | None = None
    ) -> FolderResult:
        """Returns what applying a folder or a file would do, with its problems and drift. Nothing changes."""
        body = _request(path, namespace, prune)
        return parse(FolderResult, self._within("POST", "folders", "plan", body=body))

    def apply(
        self,
        path: str | PathLike[str],
        *,
        prune: bool = False,
        namespace: str | None = None,
        if_plan: str | None = None,
    ) -> FolderResult:
        """Applies everything in a folder or a file, or nothing.

        `prune` also ends what the folder used to hold. With `if_plan`, it applies only the plan that has this id.
        """
        body = _request(path, namespace, prune) | {"if_plan": if_plan}
        return parse(FolderResult, self._within("POST", "folders", "apply", body=body))


def _request(path: str | PathLike[str], namespace: str | None, prune: bool) -> dict[str, Any]:
    from lakepact import folder_files  # it loads the YAML parser, which other commands do not need

    return folder_files.read(Path(path)).request(namespace, prune)
