import hashlib

from lakepact_events.outbox import packing

EVENT = (
    b'{"specversion":"1.0","type":"lakepact.table.updated",'
    b'"data":{"changes":[{"kind":"rows-appended","column":null}],"failing":[]}}'
)


def test_an_event_that_was_stored_packed_or_plain_still_opens():
    assert packing.unpack(bytes.fromhex("01c39e7309654c58b6c092b6f0c5502dbaed00")) == EVENT
    assert packing.unpack(EVENT) == EVENT


def test_the_dictionary_of_stored_events_never_changes():
    assert hashlib.sha256(packing._DICTIONARY).hexdigest()[:16] == "065f5b067411ba7a"


def test_a_small_event_shrinks_and_a_large_one_stays_as_it_is():
    assert len(packed := packing.pack(EVENT)) < len(EVENT) / 3
    assert packing.unpack(packed) == EVENT
    assert packing.pack(EVENT * 100) == EVENT * 100
