apiVersion: v3.1.0
kind: DataContract
id: big-orders
version: 1.0.0
status: active
team:
  name: checkout-team
schema:
  - name: big_orders
    physicalName: sales.big_orders
    physicalType: view
    properties:
      - {name: order_id, physicalType: bigint}
