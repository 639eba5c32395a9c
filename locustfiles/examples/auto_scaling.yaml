# yaml-language-server: $schema=../scenario.schema.json
format: 1
name: auto_scaling
description: A provisioned table meets a sale that raises its load from 200 to 5,000 orders a second for 8 minutes.

table:
  TableName: Orders
  ProvisionedThroughput: {ReadCapacityUnits: 10, WriteCapacityUnits: 300}
  AttributeDefinitions:
    - {AttributeName: order_id, AttributeType: S}
    - {AttributeName: customer_id, AttributeType: S}
    - {AttributeName: created_at, AttributeType: S}
  KeySchema:
    - {AttributeName: order_id, KeyType: HASH}
  GlobalSecondaryIndexes:
    - IndexName: ByCustomer
      KeySchema:
        - {AttributeName: customer_id, KeyType: HASH}
        - {AttributeName: created_at, KeyType: RANGE}
      Projection: {ProjectionType: ALL}
      ProvisionedThroughput: {ReadCapacityUnits: 100, WriteCapacityUnits: 300}

auto_scaling:
  table:
    write: &writes {min_capacity: 100, max_capacity: 12000, target_utilization: 0.7}
  indexes:
    ByCustomer:
      write: *writes

values:
  customer: {uniform: [1, 1000000]}

flows:
  order:
    steps:
      - put: {order_id: {uuid: v4}, customer_id: "C{customer}", created_at: {timestamp: iso}, basket: {pad: 300}}

load:
  - {for: 10m, rate: 200}
  - {for: 8m, rate: 5000}
  - {for: 10m, rate: 200}

goals:
  completed_share: 0.999
  lag: {p99: 1s}

designs:
  auto-scaling:
    description: Auto scaling alone reacts to the sale.

  scaled-ahead:
    description: UpdateTable raises the capacity of the table and its index before the sale, and lowers it afterwards.
    events:
      # Not much earlier: auto scaling lowers capacity that stays unused for 15 minutes.
      - at: 4m
        update_table:
          ProvisionedThroughput: {ReadCapacityUnits: 10, WriteCapacityUnits: 7200}
          GlobalSecondaryIndexUpdates:
            - Update:
                IndexName: ByCustomer
                ProvisionedThroughput: {ReadCapacityUnits: 100, WriteCapacityUnits: 7200}
      - at: 19m
        update_table:
          ProvisionedThroughput: {ReadCapacityUnits: 10, WriteCapacityUnits: 300}
          GlobalSecondaryIndexUpdates:
            - Update:
                IndexName: ByCustomer
                ProvisionedThroughput: {ReadCapacityUnits: 100, WriteCapacityUnits: 300}

  # Its four partitions serve 4,000 writes a second. They split after 10 minutes of overload, too late for this sale.
  on-demand:
    description: The table is on demand, and has never served more than its usual load.
    table: {BillingMode: PAY_PER_REQUEST, ProvisionedThroughput: null}
    indexes:
      ByCustomer: {ProvisionedThroughput: null}

  on-demand-warmed:
    description: The table is on demand, and it and its index are warmed to 8,000 writes a second.
    extends: [on-demand]
    table:
      WarmThroughput: {WriteUnitsPerSecond: 8000}
    indexes:
      ByCustomer:
        WarmThroughput: {WriteUnitsPerSecond: 8000}
