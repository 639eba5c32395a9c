# yaml-language-server: $schema=../scenario.schema.json
format: 1
name: sweeper
description: An outbox's sweeper looks for the few messages that were not dispatched, and pays for all the rest.

table:
  TableName: Outbox
  AttributeDefinitions:
    - {AttributeName: id, AttributeType: S}
    - {AttributeName: topic, AttributeType: S}
    - {AttributeName: created_at, AttributeType: S}
  KeySchema:
    - {AttributeName: id, KeyType: HASH}
  GlobalSecondaryIndexes:
    - IndexName: ByTopic
      KeySchema:
        - {AttributeName: topic, KeyType: HASH}
        - {AttributeName: created_at, KeyType: RANGE}
      Projection: {ProjectionType: ALL}

values:
  topic_once_dispatched: orders

preload:
  count: 2000
  put:
    id: {uuid: v4}
    topic: "{topic_once_dispatched}"
    created_at: {timestamp: iso}
    dispatched: true
    body: {pad: 400}

flows:
  message:
    steps:
      - put: {id: {uuid: v4}, topic: orders, created_at: {timestamp: iso}, body: {pad: 400}}
      - wait: [200ms, 500ms]
      - branch:
          - weight: 98
            steps:
              - update: {set: {dispatched: true, topic: "{topic_once_dispatched}"}}
          - weight: 2

readers:
  sweep:
    every: 2s
    query: {index: ByTopic, key: {topic: orders}, filter: {dispatched: {exists: false}}, limit: 200, pages: all}

load:
  - {for: 15s, rate: 50}

designs:
  filter:
    description: Dispatched messages stay in the index, and a filter drops them after they are paid for.
  sparse:
    description: Dispatching removes the index's key attribute, so only waiting messages are in the index.
    values:
      topic_once_dispatched: null
