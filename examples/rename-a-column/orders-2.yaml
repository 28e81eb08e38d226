apiVersion: v3.1.0
kind: DataContract
id: orders
version: 2.0.0
status: active
team:
  name: checkout-team
schema:
  - name: orders
    physicalName: sales.orders
    properties:
      - {name: order_id, physicalType: bigint}
      - {name: total, id: order-value, physicalType: double, logicalTypeOptions: {minimum: 0}}
      - {name: quantity, physicalType: bigint}
