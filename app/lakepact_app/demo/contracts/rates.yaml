apiVersion: v3.1.0
kind: DataContract
id: rates
version: 1.0.0
status: active
team: {name: finance}
slaProperties: [{property: rebuildWindow, value: 12, unit: h}]
schema:
  - name: finance.rates
    properties:
      - {name: currency, logicalType: string, required: true}
      - {name: rate, logicalType: number}
