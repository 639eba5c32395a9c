# yaml-language-server: $schema=../scenario.schema.json
format: 1
name: bulk_load
description: A bulk load of one supplier's catalogue outruns the index, so batches come back with unprocessed items.

table:
  TableName: Products
  AttributeDefinitions:
    - {AttributeName: id, AttributeType: S}
    - {AttributeName: supplier, AttributeType: S}
    - {AttributeName: sku, AttributeType: S}
  KeySchema:
    - {AttributeName: id, KeyType: HASH}
  GlobalSecondaryIndexes:
    - IndexName: BySupplier
      KeySchema:
        - {AttributeName: supplier, KeyType: HASH}
        - {AttributeName: sku, KeyType: RANGE}
      Projection: {ProjectionType: ALL}

values:
  sku: {sequence: 1}

flows:
  # 2,000 items per second go to one index partition key, which is limited to 1,000 WCU.
  load:
    steps:
      - batch: 25
        put: {id: {uuid: v4}, supplier: acme, sku: "{sku:08}", description: {pad: 300}}

load:
  - {for: 10s, rate: 80}

retry: {attempts: 20, backoff: 100ms, max_backoff: 3s}

probes:
  share: 0.05

designs:
  retrying:
    description: Unprocessed items are sent again, with backoff, until all are in.
  one-attempt:
    description: The loader takes HTTP 200 for success, and loses the unprocessed items.
    retry: {attempts: 1}
