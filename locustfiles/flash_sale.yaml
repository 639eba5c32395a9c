# yaml-language-server: $schema=scenario.schema.json
format: 1
name: flash_sale
description: Orders spread well over the table, but every new one has the same key in the ByState index.

table:
  TableName: Orders
  BillingMode: PAY_PER_REQUEST
  # The table and ByState are pre-warmed, so the bottleneck is the per-partition limit and not total capacity.
  WarmThroughput: {WriteUnitsPerSecond: 8000}
  AttributeDefinitions:
    - {AttributeName: customer_id, AttributeType: S}
    - {AttributeName: order_id, AttributeType: S}
    - {AttributeName: order_state, AttributeType: S}
    - {AttributeName: created_at, AttributeType: S}
  KeySchema:
    - {AttributeName: customer_id, KeyType: HASH}
    - {AttributeName: order_id, KeyType: RANGE}
  GlobalSecondaryIndexes:
    - IndexName: ByState
      KeySchema:
        - {AttributeName: order_state, KeyType: HASH}
        - {AttributeName: created_at, KeyType: RANGE}
      Projection: {ProjectionType: ALL}
      WarmThroughput: {WriteUnitsPerSecond: 16000}
    - IndexName: ByOrder
      KeySchema:
        - {AttributeName: order_id, KeyType: HASH}
      Projection: {ProjectionType: INCLUDE, NonKeyAttributes: [order_state]}

values:
  customer: {uniform: [1, 1000000]}
  order_id: {uuid: v4}
  pending: PENDING
  paid: PAID
  shipped: SHIPPED
  cancelled: CANCELLED
  queue: null  # absent, except in the sparse designs

flows:
  order:
    steps:
      - put:
          customer_id: "C{customer}"
          order_id: "{order_id}"
          order_state: "{pending}"
          queue: "{queue}"
          created_at: {timestamp: iso}
          total: {uniform: [5.00, 500.00]}
          basket: {pad: 1200}
      - wait: [3s, 8s]
      - branch:
          - weight: 85
            steps:
              - update: {set: {order_state: "{paid}", paid_at: {timestamp: iso}}, remove: [queue]}
              - wait: [1s, 3s]
              - update: {set: {order_state: "{shipped}"}}
          - weight: 15
            steps:
              - update: {set: {order_state: "{cancelled}"}, remove: [queue]}

readers:
  list pending orders:
    rate: 2
    query: {index: ByState, key: {order_state: "{pending}"}, limit: 25}

load:
  - {for: 12s, rate: 100}
  - {for: 2s, rate: [100, 600]}
  - {for: 20s, rate: 600}
  - {for: 16s, rate: 100}

probes:
  share: 0.15

# The limits that `gsi-harness compare` checks. Unlike thresholds, goals do not set a run's exit status.
goals:
  accepted_share: 0.999
  served_share: 0.99
  lag: {p99: 1s}

designs:
  status:
    description: The order's state is the index key.

  sharded:
    description: A random suffix spreads each state over eight keys, and the reader asks all eight.
    values:
      shard: {shard: 8}
      pending: "PENDING#{shard}"
      paid: "PAID#{shard}"
      shipped: "SHIPPED#{shard}"
      cancelled: "CANCELLED#{shard}"
    readers:
      list pending orders:
        rate: 2
        query: {index: ByState, key: {order_state: "{pending}"}, limit: 25, fan_out: shard}

  hashed:
    description: As sharded, but the suffix comes from the order id, so one order's entry can be found directly.
    extends: [sharded]
    values:
      shard: {shard: 8, of: "{order_id}"}

  dated:
    description: The date is folded into the key.
    values:
      day: {bucket: 1d, format: "%Y-%m-%d"}
      pending: "PENDING#{day}"
      paid: "PAID#{day}"
      shipped: "SHIPPED#{day}"
      cancelled: "CANCELLED#{day}"

  keys-only:
    description: The index holds only keys, and the reader fetches each order from the table.
    indexes:
      ByState: {Projection: {ProjectionType: KEYS_ONLY}}
    readers:
      list pending orders:
        rate: 2
        query: {index: ByState, key: {order_state: "{pending}"}, limit: 25, fetch: true}

  include:
    description: The index holds only what the list shows, which is the order's total.
    indexes:
      ByState: {Projection: {ProjectionType: INCLUDE, NonKeyAttributes: [total]}}

  sparse:
    description: Only pending orders have the index's key attribute, so the rest stay out of the index.
    table:
      AttributeDefinitions: [{AttributeName: queue, AttributeType: S}]
    indexes:
      ByState:
        KeySchema:
          - {AttributeName: queue, KeyType: HASH}
          - {AttributeName: created_at, KeyType: RANGE}
    values:
      queue: PENDING
    readers:
      list pending orders:
        rate: 2
        query: {index: ByState, key: {queue: "{queue}"}, limit: 25}

  more-capacity:
    description: The index is warmed to the account's whole quota.
    indexes:
      ByState: {WarmThroughput: {WriteUnitsPerSecond: 40000}}

  no-index:
    description: ByState is dropped, and the reader scans the table with a filter every five seconds.
    indexes:
      ByState: null
    readers:
      list pending orders:
        every: 5s
        scan: {filter: {order_state: "{pending}"}, pages: all}

  combined:
    description: Sparse, with the narrow projection, and four shards chosen by the order id.
    extends: [sparse, include]
    values:
      shard: {shard: 4, of: "{order_id}"}
      queue: "PENDING#{shard}"
    readers:
      list pending orders:
        rate: 2
        query: {index: ByState, key: {queue: "{queue}"}, limit: 25, fan_out: shard}
