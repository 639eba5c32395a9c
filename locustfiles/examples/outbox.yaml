# yaml-language-server: $schema=../scenario.schema.json
format: 1
name: outbox
description: An outbox whose index key is one topic with a rising sort key, which no split can spread.

table:
  TableName: Outbox
  AttributeDefinitions:
    - {AttributeName: id, AttributeType: S}
    - {AttributeName: topic, AttributeType: S}
    - {AttributeName: position, AttributeType: S}
  KeySchema:
    - {AttributeName: id, KeyType: HASH}
  GlobalSecondaryIndexes:
    - IndexName: ByTopic
      KeySchema:
        - {AttributeName: topic, KeyType: HASH}
        - {AttributeName: position, KeyType: RANGE}
      Projection: {ProjectionType: ALL}

values:
  topic: orders
  position: {timestamp: iso}

flows:
  # The index consumes 4 WCU per put and 4 per delete: 1,600 per second, on a partition limited to 1,000.
  message:
    steps:
      - put: {id: {uuid: v4}, topic: "{topic}", position: "{position}", body: {pad: 3500}}
      - wait: [1s, 2s]
      - delete: {}

load:
  - {for: 20s, rate: 200}

designs:
  one-topic:
    description: Every message has the same index partition key.
  sharded:
    description: A random suffix spreads the topic over sixteen keys.
    values:
      shard: {shard: 16}
      topic: "orders#{shard}"
