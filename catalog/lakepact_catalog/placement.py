"""May a table's files be where this change says that they are?

Credentials open a table's folders, so a folder is a privilege. Only a warehouse's owners choose one freely.
Anyone else gets an empty one, directly within the folder of the table's namespace.
"""

import hashlib

from lakepact_catalog import claims, identifiers
from lakepact_catalog.callers import Caller
from lakepact_catalog.errors import Denied, Invalid
from lakepact_catalog.operations import Change, Scene
from lakepact_catalog.storage import locations
from lakepact_catalog.undo import dropped
from lakepact_contracts.names import Path


def staging(caller: Caller, name: Path) -> str:
    """What holds a staged table's folders, until the commit that finishes it."""
    return (
        "staged "
        + hashlib.sha256(f"{caller.principal.subject}\n{identifiers.key(name)}".encode()).hexdigest()
    )


def check(scene: Scene, change: Change) -> None:
    """Sets `change.folders` and `change.evicts`."""
    before, after, warehouse = change.before, change.after, scene.warehouse
    if change.asset and change.verb == "created":
        change.folders = claims.checked(warehouse, [change.location])
        _claim(scene, change)
    if after is None or after is before:
        return
    named = claims.named_folders(after)
    files = [*claims.new_files(before, after), *([change.document.location] if change.document else [])]
    stays = before is not None and not change.registered and named == claims.named_folders(before)
    home = locations.normalised(after.metadata["location"])
    if stays and all(locations.within(locations.normalised(file), home) for file in files):
        return  # the store follows links, and keeps to the warehouse, whenever it opens a file
    folders = claims.checked(warehouse, named)
    strays = [file for file in files if not claims.covers(folders, file)]
    if change.registered:  # it may have moved in its earlier life
        change.folders = folders | claims.checked(warehouse, {file.rpartition("/")[0] for file in strays})
    elif not stays:
        change.folders = folders
    own = _claim(scene, change)
    if outside := next((file for file in strays if not claims.covers(own, file)), None):
        raise Invalid(f"{outside} is not within the table's location, {after.metadata['location']}")


def _claim(scene: Scene, change: Change) -> set[str]:
    """All the folders that it will hold. A dropped table gives way to one that is put in its place."""
    holders = [change.entry_id, *([staging(scene.caller, change.name)] if change.entry is None else [])]
    with scene.database.read() as connection:
        held = {folder for holder in holders for folder in claims.held(connection, holder)}
    _check_choice(scene, change, held)
    with scene.database.read() as connection:
        rivals = claims.rivals(connection, scene.warehouse, holders, change.folders)
        gone = dropped.among(connection, rivals) if rivals else []
        targets = dropped.targets(connection, scene.warehouse, gone)
    change.evicts = [each.id for each in targets if scene.gate.allows(scene.caller.principal, "own", each)]
    claims.check_none({holder: folder for holder, folder in rivals.items() if holder not in change.evicts})
    return change.folders | held


def _check_choice(scene: Scene, change: Change, held: set[str]) -> None:
    warehouse, principal = scene.warehouse, scene.caller.principal
    new = [e for e in change.folders - held if not claims.covers(held | change.folders, e)]
    if not new or scene.gate.allows(principal, "own", warehouse.target):
        return
    home = locations.resolved(scene.namespaces.load(warehouse, change.name[:-1]).folder(warehouse))
    for folder in new:
        if folder.rpartition("/")[0] != home or next(warehouse.store.list(folder), None):
            lacks = f"{principal.name} lacks 'own' on {warehouse.target}"
            raise Denied(f"{lacks}, so a new location must be an empty folder directly within {home}", folder)
