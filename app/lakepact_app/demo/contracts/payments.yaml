apiVersion: v3.1.0
kind: DataContract
id: payments
version: 1.0.0
status: active
team: {name: payments-team}
slaProperties: [{property: frequency, value: 1, unit: d}]
schema:
  - name: sales.payments
    properties:
      - {name: payment_id, logicalType: integer, required: true, unique: true}
      - {name: amount, logicalType: number, logicalTypeOptions: {minimum: 0}}
      - {name: currency, logicalType: string}
