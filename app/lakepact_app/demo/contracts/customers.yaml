apiVersion: v3.1.0
kind: DataContract
id: customers
version: 1.0.0
status: active
team: {name: crm-team}
schema:
  - name: crm.customers
    properties:
      - {name: customer_id, logicalType: integer, required: true}
      - {name: country, logicalType: string}
      - {name: email, logicalType: string, classification: pii}
