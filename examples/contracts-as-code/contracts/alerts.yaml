kind: Subscription
name: refusals
tables: ["sales.*"]
events: ["lakepact.commit.refused"]
to:
  slack:
    url: ${ALERTS_URL}
