apiVersion: v3.1.0
kind: DataContract
id: revenue
version: 1.0.0
status: active
team: {name: finance}
schema:
  - name: finance.revenue
    properties:
      - {name: country, logicalType: string}
      - {name: total, logicalType: number}
