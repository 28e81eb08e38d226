"""Keeps grants in OpenFGA, and asks it for each decision.

Only grants are stored there. The object hierarchy and group memberships are sent with each request as
contextual tuples, so nothing has to be synchronized after a rename or a change at the identity provider.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from copy import deepcopy
from typing import Any
from urllib.parse import unquote

import httpx
import orjson

from lakepact_catalog.auth import openfga_ids
from lakepact_catalog.auth.openfga_ids import object_id, user_id
from lakepact_catalog.model.principals import KINDS, Principal
from lakepact_catalog.model.privileges import (
    GRANTABLE,
    IMPLIED_BY,
    Grant,
    Privilege,
    Securable,
    SecurableKind,
)
from lakepact_common.errors import UnavailableError
from lakepact_common.iterables import chunks
from lakepact_common.json_types import Json
from lakepact_common.lazy import lazy

STORE = "lakepact"
_CONTAINERS: tuple[SecurableKind, ...] = ("server", "project", "warehouse", "namespace")
_NO_CACHE = {"consistency": "HIGHER_CONSISTENCY"}
_MANAGE: Privilege = "manage-contracts"
_GROUPS_PER_CHECK = 60  # a request takes at most 100 contextual tuples, and a table may have 35 ancestors
_CHECKS_PER_BATCH = 50


def model() -> Json:
    """Returns the authorization model. A relation such as `read` is a grant, and `can_read` is the decision."""
    principals = [{"type": "user"}, {"type": "client"}]
    role_members = [*principals, {"type": "group", "relation": "member"}]
    grantees = [*role_members, {"type": "role", "relation": "member"}]

    def definition(kind: str, direct: dict[str, list[Any]], derived: Json) -> Json:
        types = {name: {"directly_related_user_types": user_types} for name, user_types in direct.items()}
        relations: Json = {name: {"this": {}} for name in direct} | derived
        return {"type": kind, "relations": relations, "metadata": {"relations": types}}

    definitions: list[Json] = [
        *principals,
        definition("group", {"member": principals}, {}),
        definition("role", {"member": role_members}, {}),
    ]
    kinds: tuple[SecurableKind, ...] = (*_CONTAINERS, "table")
    for depth, kind in enumerate(kinds):
        grantable = GRANTABLE[kind]
        direct: dict[str, list[Any]] = dict.fromkeys(grantable, grantees)
        # Namespaces nest, so a namespace may also be within another namespace.
        containers = _CONTAINERS if kind == "namespace" else _CONTAINERS[:depth]
        if containers:
            direct["within"] = [{"type": container} for container in containers]
        derived = {}
        for privilege in grantable:
            sources: list[Json] = [
                {"computedUserset": {"relation": grant}}
                for grant in IMPLIED_BY[privilege]
                if grant in grantable
            ]
            if containers:
                inherited = {
                    "tupleset": {"relation": "within"},
                    "computedUserset": {"relation": f"can_{privilege}"},
                }
                sources.append({"tupleToUserset": inherited})
            derived[f"can_{privilege}"] = {"union": {"child": sources}} if len(sources) > 1 else sources[0]
        definitions.append(definition(kind, direct, derived))
    return {"schema_version": "1.1", "type_definitions": definitions}


def upgraded(stored: Json) -> Json | None:
    """Adds `manage-contracts` to a model from before that privilege, or returns None if it has it.

    Whatever else an operator has changed in the model is kept.
    """
    current = {definition["type"]: definition for definition in model()["type_definitions"]}
    definitions = deepcopy(stored["type_definitions"])
    for definition in definitions:
        relations = definition.get("relations") or {}
        new = current.get(definition["type"], {})
        if _MANAGE in relations or _MANAGE not in new.get("relations", ()) or "can_describe" not in relations:
            continue
        relations |= {name: new["relations"][name] for name in (_MANAGE, f"can_{_MANAGE}")}
        sources = [relations["can_describe"], {"computedUserset": {"relation": _MANAGE}}]
        relations["can_describe"] = {"union": {"child": sources}}
        definition["metadata"]["relations"][_MANAGE] = new["metadata"]["relations"][_MANAGE]
    if definitions == stored["type_definitions"]:
        return None
    return {key: value for key, value in stored.items() if key != "id"} | {"type_definitions": definitions}


class TupleRejectedError(UnavailableError):
    """OpenFGA finds a tuple invalid, so sending it again cannot help."""


class OpenFgaClient:
    def __init__(self, url: str, token: str = "") -> None:
        """`url` is the OpenFGA server's URL, optionally followed by `/stores/ID`."""
        self._url = url.rstrip("/")
        self._http = httpx.Client(timeout=3, headers={"authorization": f"Bearer {token}"} if token else {})

    def allows(self, principal: Principal, privilege: Privilege, targets: Sequence[Securable]) -> list[bool]:
        relation = privilege if privilege == "member" else f"can_{privilege}"
        allowed = set()
        checks = []
        identities = _identities(principal)
        # The model has no table within a table, so a derived table and its source are each asked about.
        asked = [
            (index, ancestor)
            for index, target in enumerate(targets)
            for ancestor in target.ancestors()
            if ancestor is target or ancestor.kind == "table"
        ]
        for number, (index, target) in enumerate(asked):
            target_object = object_id(target)
            within = [
                {"user": object_id(container), "relation": "within", "object": target_object}
                for container in target.ancestors()
                if container is not target and container.kind != "table"
            ]
            for part, (user, groups) in enumerate(identities):
                checks.append(
                    {
                        "tuple_key": {
                            "user": user,
                            "relation": relation,
                            "object": target_object,
                        },
                        "contextual_tuples": {"tuple_keys": within + groups},
                        "correlation_id": f"{index}-{number}-{part}",
                    }
                )
        for batch in chunks(checks, _CHECKS_PER_BATCH):
            for key, answer in self._post("batch-check", checks=batch, **_NO_CACHE).json()["result"].items():
                if "error" in answer:
                    raise UnavailableError("The authorizer could not decide, so access is denied")
                if answer.get("allowed"):
                    allowed.add(int(key.partition("-")[0]))
        return [index in allowed for index in range(len(targets))]

    def granted_ids(self, principal: Principal, kind: SecurableKind) -> set[str]:
        request = {"type": kind, "relation": "member" if kind == "role" else "can_describe", **_NO_CACHE}
        ids = set()
        for user, groups in _identities(principal):
            context = {"user": user, "contextual_tuples": {"tuple_keys": groups}}
            response = self._post("streamed-list-objects", **request, **context)
            for line in map(orjson.loads, response.iter_lines()):
                if "result" not in line:
                    raise UnavailableError("The authorizer could not decide, so access is denied")
                ids.add(unquote(line["result"]["object"].partition(":")[2]))
        # To OpenFGA, a role is a member of itself.
        return {found for found in ids if f"{kind}:{found}" != principal.subject}

    def grants(self, targets: Sequence[Securable]) -> list[Grant]:
        return [grant for target in targets for grant in self._read(target)]

    def all_grants(self) -> tuple[list[Grant], list[str]]:
        """Returns every grant, with a nameless target, and the text of each other tuple, which an operator has added."""
        grants = []
        others = []
        for key in self._tuples({}):
            kind, _, target_id = key["object"].partition(":")
            subject = unquote(key["user"].removesuffix("#member"))
            grant = Grant(subject, key["relation"], Securable(kind, unquote(target_id), ""))
            is_grant = (
                subject.partition(":")[0] in KINDS
                and grant.privilege in GRANTABLE.get(kind, ())
                and _tuple(grant).items() <= key.items()
                and not key.get("condition")
            )
            if is_grant:
                grants.append(grant)
            else:
                others.append(f"{key['user']} {key['relation']} {key['object']}")
        return grants, others

    def validate(self, grant: Grant) -> None:
        """Raises if the model would refuse the grant. OpenFGA checks a contextual tuple as it checks a write."""
        openfga_ids.require_storable(grant.subject)
        if grant.target.kind == "role":
            openfga_ids.require_storable(grant.target.key)
        self._post("check", tuple_key=_tuple(grant), contextual_tuples={"tuple_keys": [_tuple(grant)]})

    def write(self, *grants: Grant) -> None:
        for batch in chunks(grants, 100):
            self._post("write", writes={"tuple_keys": list(map(_tuple, batch)), "on_duplicate": "ignore"})

    def delete(self, grants: list[Grant]) -> None:
        for batch in chunks(grants, 100):
            self._post("write", deletes={"tuple_keys": list(map(_tuple, batch)), "on_missing": "ignore"})

    def _read(self, target: Securable) -> Iterator[Grant]:
        if target.kind == "role":
            openfga_ids.require_storable(target.key)
        for key in self._tuples({"tuple_key": {"object": object_id(target)}}):
            if key["relation"] in GRANTABLE[target.kind] and not openfga_ids.is_oversized_role(key["user"]):
                yield Grant(unquote(key["user"].removesuffix("#member")), key["relation"], target)

    def _tuples(self, query: Json) -> Iterator[Json]:
        request = {**query, "page_size": 100, **_NO_CACHE}
        page: Json = {}
        while page.get("continuation_token") != "":
            token = page.get("continuation_token", "")
            page = self._call(
                "POST", f"{self._store[0]}/read", {**request, "continuation_token": token}
            ).json()
            yield from (stored["key"] for stored in page["tuples"])

    @lazy
    def _store(self) -> tuple[str, str]:
        """The store's URL and the model's id. Both are created if they are missing, and an old model is upgraded."""
        url = self._url
        if "/stores/" not in url:
            if not self._stores():
                self._call("POST", f"{url}/stores", {"name": STORE})
            url = f"{url}/stores/{min(self._stores())}"  # if several servers created one, all use the oldest
        newest = self._call("GET", f"{url}/authorization-models?page_size=1").json()["authorization_models"]
        if (needed := upgraded(newest[0]) if newest else model()) is None:
            return url, newest[0]["id"]
        created = self._call("POST", f"{url}/authorization-models", needed).json()
        return url, created["authorization_model_id"]

    def _stores(self) -> list[str]:
        listed = self._call("GET", f"{self._url}/stores?name={STORE}").json()["stores"]
        return [store["id"] for store in listed if store["name"] == STORE]

    def _post(self, action: str, **body: Any) -> httpx.Response:
        url, model_id = self._store
        return self._call("POST", f"{url}/{action}", {"authorization_model_id": model_id, **body})

    def _call(self, method: str, url: str, body: Json | None = None) -> httpx.Response:
        try:
            return self._http.request(method, url, json=body).raise_for_status()
        except httpx.HTTPError as error:
            reason = (
                f"HTTP {error.response.status_code}"
                if isinstance(error, httpx.HTTPStatusError)
                else "no reply"
            )
            kind = TupleRejectedError if _is_invalid_tuple(error) else UnavailableError
            raise kind(f"The authorizer cannot be used ({reason}), so access is denied") from None


def _is_invalid_tuple(error: httpx.HTTPError) -> bool:
    if isinstance(error, httpx.HTTPStatusError) and error.response.status_code == 400:
        with suppress(ValueError, AttributeError):
            return error.response.json().get("code") in ("validation_error", "invalid_tuple")
    return False


def _tuple(grant: Grant) -> Json:
    return {"user": user_id(grant.subject), "relation": grant.privilege, "object": object_id(grant.target)}


def _identities(principal: Principal) -> list[tuple[str, list[Json]]]:
    """Returns each `user` to ask about, with its memberships as contextual tuples. Any one of them may be allowed.

    An object's id must be shorter than a user's, so a group with a long name is asked about as a user. A group that
    is too long even for that can have no grant.
    """
    openfga_ids.require_storable(principal.subject)
    user = user_id(principal.subject)
    memberships = []
    long_groups = []
    for members in map(user_id, filter(openfga_ids.is_storable, principal.subjects[1:])):
        group = members.removesuffix("#member")
        if openfga_ids.fits_object(group):
            memberships.append({"user": user, "relation": "member", "object": group})
        else:
            long_groups.append(members)
    batches = list(chunks(memberships, _GROUPS_PER_CHECK)) or [[]]
    return [(user, batch) for batch in batches] + [(members, []) for members in long_groups]
