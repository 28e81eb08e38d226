"""Compresses an event, or its list of changes, for the database. A preset dictionary holds the field names."""

import time
import zlib

from sqlalchemy import Connection

from lakepact_common.db import upgrades

RECHECK_SECONDS = 10  # how long a server may take to notice that an upgrade is finished
_FIRST_REVISION = "0008"  # an earlier release cannot unpack, and its workers would skip the event
_MAX_PACKED_BYTES = 8 << 10  # so that a page of packed events is never much larger than its limit
_FORMAT = b"\x01"  # no JSON text starts with it

# Stored events depend on these very bytes. Another dictionary needs another value of `_FORMAT`.
_DICTIONARY = (
    b'"kind":"snapshots-expired","rows-overwritten","rows-deleted","properties-changed","overwrite","delete",'
    b'"file:///","abfss://","gs://","user:","anonymous",'
    b'{"specversion":"1.0","id":"","source":"urn:lakepact:","type":"lakepact.table.updated","subject":"",'
    b'"time":"20Z","datacontenttype":"application/json","partitionkey":"","sequence":"00000000000000000000",'
    b'"requestid":"","data":{"warehouse":"default","namespace":[""],"name":"","table_id":"","actor":"client:",'
    b'"table_uuid":"","metadata_location":"s3:///metadata/00000-.metadata.json","previous_metadata_location":"",'
    b'"changes":[{"kind":"","column":null,"old":null,"new":null,"branch":null,"operation":null,"snapshot_id":null,'
    b'"previous_snapshot_id":null,"rows_added":null,"rows_removed":null,"count":1,"keys":null},'
    b'{"kind":"rows-appended","column":null,"old":null,"new":null,"branch":"main","operation":"append",'
    b'"snapshot_id":,"previous_snapshot_id":,"rows_added":,"rows_removed":0,"count":null,"keys":null}],'
    b'"renamed_to":null,"registered":null,"purged":null,"reason":null,"deed":null,"rows":null,"advisories":[],'
    b'"unchecked":[],"checked_after":[],"failing":[]}}'
)


class PackingGate:
    """Holds packing back while a release that cannot unpack may still be running on the database."""

    def __init__(self) -> None:
        self._is_allowed = False
        self._next_check = 0.0

    def is_allowed(self, connection: Connection) -> bool:
        if not self._is_allowed and time.monotonic() >= self._next_check:
            oldest = upgrades.oldest_revision(connection)
            self._is_allowed = oldest is None or oldest >= _FIRST_REVISION
            self._next_check = time.monotonic() + RECHECK_SECONDS
        return self._is_allowed


def pack(body: bytes) -> bytes:
    if len(body) > _MAX_PACKED_BYTES:
        return body
    compressor = zlib.compressobj(wbits=-12, memLevel=4, zdict=_DICTIONARY)
    return _FORMAT + compressor.compress(body) + compressor.flush()


def unpack(stored: bytes) -> bytes:
    if not stored.startswith(_FORMAT):
        return stored
    return zlib.decompressobj(wbits=-12, zdict=_DICTIONARY).decompress(stored[1:])
