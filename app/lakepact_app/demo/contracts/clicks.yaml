apiVersion: v3.1.0
kind: DataContract
id: clicks
version: 1.0.0
status: active
team: {name: web-team}
slaProperties: [{property: onViolation, value: quarantine}]
schema:
  - name: web.clicks
    properties:
      - {name: page, logicalType: string, required: true}
      - {name: device, logicalType: string, enum: [web, ios, android]}
