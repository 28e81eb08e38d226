"""Reads Cedar policy files, validates them against the shipped schema, and evaluates them."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from typing import Any, Literal, NoReturn

import orjson

from lakepact_catalog.auth import cedar_analysis
from lakepact_catalog.model.privileges import SERVER, Privilege
from lakepact_common.errors import ConfigurationError
from lakepact_common.extras import require_extra
from lakepact_common.json_types import Json

Effect = Literal["permit", "forbid"]

_EFFECTS: tuple[Effect, ...] = ("permit", "forbid")
_SERVER_ENTITY = {
    "uid": {"type": "Server", "id": SERVER.id},
    "attrs": {"name": "", "tags": [], "columnTags": []},
    "parents": [],
}


@dataclass(frozen=True, slots=True)
class Match:
    """A policy that applies to a request."""

    policy: str
    effect: Effect
    error: str = ""  # why it could not be evaluated

    @property
    def denies(self) -> bool:
        """Cedar itself skips a policy that fails, which would turn a broken `forbid` into an allow."""
        return self.effect == "forbid" or bool(self.error)

    def __str__(self) -> str:
        outcome = f"could not be evaluated ({self.error})" if self.error else f"{self.effect}s it"
        return f"policy {self.policy} {outcome}"


def schema_text() -> str:
    return files(__package__).joinpath("lakepact.cedarschema").read_text("utf-8")


def read_files(folder: Path) -> dict[str, str]:
    """Returns the text of each policy file, by its path in the folder."""
    texts = {}
    for parent, folders, names in os.walk(folder, onerror=_unreadable, followlinks=True):
        # Kubernetes keeps a second copy of a mounted ConfigMap in a hidden directory.
        folders[:] = [name for name in folders if not name.startswith(".")]
        for name in names:
            if name.lower().endswith(".cedar") and not name.startswith("."):
                file = Path(parent, name)
                try:
                    texts[file.relative_to(folder).as_posix()] = file.read_text("utf-8-sig")
                except OSError as error:
                    _unreadable(error)
                except UnicodeError:
                    raise ConfigurationError(f"{file}: A policy file must be UTF-8 text") from None
    if not texts:
        raise ConfigurationError(f"{folder} has no policy file, whose name ends in .cedar")
    return dict(sorted(texts.items()))


class CedarPolicies:
    """A valid set of policies. It never changes."""

    def __init__(self, folder: Path, texts: Mapping[str, str]) -> None:
        require_extra("cedarpy", "cedar")
        import cedarpy

        self.texts = texts
        self._schema = cedarpy.Schema.from_str(schema_text())
        policies: dict[str, Json] = {}
        self._labels: dict[str, str] = {}
        for name, text in texts.items():
            for label, policy in self._parse(folder / name, text):
                key = f"p{len(policies)}"
                policies[key] = policy
                self._labels[key] = f"{name}#{label}"
        self.denying_tags = frozenset(
            tag for policy in policies.values() for tag in cedar_analysis.denying_tags(policy)
        )
        # The effects are evaluated apart, because a privilege is permitted and forbidden through different actions.
        self._sets = {}
        self._scopes = {}
        for effect in _EFFECTS:
            chosen = {key: policy for key, policy in policies.items() if policy["effect"] == effect}
            self._sets[effect] = _policy_set(chosen)
            self._scopes[effect] = _policy_set(
                {
                    key: policy | {"resource": {"op": "All"}, "conditions": []}
                    for key, policy in chosen.items()
                }
            )

    def __len__(self) -> int:
        return len(self._labels)

    def in_scope(self, effect: Effect, principal: Json, actions: Sequence[Privilege]) -> list[Privilege]:
        """Returns the actions for which some policy might apply to the principal, whatever the resource."""
        results = self._ask(self._scopes[effect], principal, actions, _SERVER_ENTITY)
        return [
            action
            for action, result in zip(actions, results, strict=True)
            if result.diagnostics.reasons or result.diagnostics.errors
        ]

    def matches(
        self, effect: Effect, principal: Json, actions: Sequence[Privilege], resource: Json
    ) -> Iterator[Match]:
        """The principal and the resource are entities in Cedar's JSON form."""
        for result in self._ask(self._sets[effect], principal, actions, resource):
            for key in sorted(result.diagnostics.reasons):
                yield Match(self._labels[key], effect)
            for error in result.diagnostics.errors:
                # Cedar names the policy only in its message. Any error denies, whether or not this finds the name.
                named = re.fullmatch(r"[^`]*`(p\d+)`: (.*)", error, re.DOTALL)
                label, cause = (self._labels[named[1]], named[2]) if named else ("set", error)
                yield Match(label, effect, cause[:300])

    def _ask(self, policies: Any, principal: Json, actions: Sequence[Privilege], resource: Json) -> list[Any]:
        import cedarpy

        requests = [
            {
                "principal": principal["uid"],
                "action": {"type": "Action", "id": action},
                "resource": resource["uid"],
            }
            for action in actions
        ]
        if not requests:
            return []
        entities = orjson.dumps([principal, resource]).decode()
        return cedarpy.is_authorized_batch(requests, policies, entities, self._schema)

    def _parse(self, file: Path, text: str) -> Iterator[tuple[str, Json]]:
        """Yields each policy in Cedar's JSON form, with its `@id` or else its number in the file."""
        import cedarpy

        if not text.strip():  # as a failed copy leaves it, which would lift each forbid that it had
            raise ConfigurationError(
                f"{file}: It is empty. If that is meant, remove it or put a comment in it"
            )
        try:
            parsed = orjson.loads(cedarpy.policies_to_json_str(text))
        except ValueError as error:
            raise ConfigurationError(f"{file}: It cannot be parsed as Cedar: {error}") from None
        if parsed["templates"]:
            raise ConfigurationError(f"{file}: Templates, with ?principal or ?resource, are not supported")
        problems = cedarpy.validate_policies(text, self._schema).errors
        for number in range(len(parsed["staticPolicies"])):
            key = f"policy{number}"
            policy = parsed["staticPolicies"][key]
            label = policy.get("annotations", {}).get("id") or str(number + 1)
            causes = [
                problem.error.removeprefix(f"for policy `{key}`, ")
                for problem in problems
                if problem.policy_id in (key, "")
            ]
            if causes := causes or list(cedar_analysis.never_matching(policy)):
                raise ConfigurationError(f"{file}, policy {label}: {'; '.join(dict.fromkeys(causes))}")
            yield label, policy


def _policy_set(policies: Mapping[str, Json]) -> Any:
    import cedarpy

    document = {"staticPolicies": policies, "templates": {}, "templateLinks": []}
    return cedarpy.PolicySet.from_json_str(orjson.dumps(document).decode())


def _unreadable(error: OSError) -> NoReturn:
    raise ConfigurationError(f"{error.filename}: It cannot be read: {error.strerror}") from None
