# yaml-language-server: $schema=../scenario.schema.json
format: 1
name: noisy_tenant
description: One tenant's index key takes more than a partition can, and the other tenants' writes are refused too.

table:
  TableName: Documents
  AttributeDefinitions:
    - {AttributeName: id, AttributeType: S}
    - {AttributeName: tenant, AttributeType: S}
    - {AttributeName: saved_at, AttributeType: S}
  KeySchema:
    - {AttributeName: id, KeyType: HASH}
  GlobalSecondaryIndexes:
    - IndexName: ByTenant
      KeySchema:
        - {AttributeName: tenant, KeyType: HASH}
        - {AttributeName: saved_at, KeyType: RANGE}
      Projection: {ProjectionType: ALL}

values:
  large: megacorp
  small: {uniform: [1, 500]}

flows:
  # 360 documents per second at 4 WCU each, all with the same index partition key.
  large tenant:
    weight: 90
    steps:
      - put: &document {id: {uuid: v4}, tenant: "{large}", saved_at: {timestamp: iso}, content: {pad: 3500}}
  other tenants:
    weight: 10
    steps:
      - put: {<<: *document, tenant: "tenant-{small}"}

load:
  - {for: 20s, rate: 400}

designs:
  by-tenant:
    description: The tenant is the index's partition key.
  sharded:
    description: Only the large tenant's key gets a random suffix.
    values:
      shard: {shard: 16}
      large: "megacorp#{shard}"
