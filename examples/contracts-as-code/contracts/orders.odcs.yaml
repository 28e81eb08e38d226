apiVersion: v3.1.0
kind: DataContract
id: orders
version: 1.0.0
status: active
team:
  name: checkout-team
schema:
  - name: sales.orders
    properties:
      - {name: order_id, logicalType: integer, required: true}
      - {name: amount, logicalType: number}
