from lakepact import consumer


def event(source, sequence=1):
    return {"source": source, "sequence": sequence, "time": "2026-01-01T00:00:00Z", "data": {"namespace": []}}


def test_a_consumer_forgets_the_keys_that_have_been_quiet_for_longest(monkeypatch):
    monkeypatch.setattr(consumer, "MAX_REMEMBERED_KEYS", 2)
    events = consumer.EventConsumer("http://localhost", [], [], None, lambda _: None)
    for seen in (event("busy"), event("quiet"), event("busy", 2), event("new")):
        events._mark_seen(seen)
    assert [events._is_new(event(source)) for source in ("busy", "quiet", "new")] == [False, True, False]
