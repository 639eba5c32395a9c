# yaml-language-server: $schema=scenario.schema.json
format: 1
name: audit_log
description: Events are appended by workspace and time, and listed by actor. One service account makes most of them.

table:
  TableName: AuditLog
  BillingMode: PAY_PER_REQUEST
  AttributeDefinitions:
    - {AttributeName: workspace, AttributeType: S}
    - {AttributeName: event, AttributeType: S}
    - {AttributeName: actor, AttributeType: S}
    - {AttributeName: at, AttributeType: N}
  KeySchema:
    - {AttributeName: workspace, KeyType: HASH}
    - {AttributeName: event, KeyType: RANGE}
  GlobalSecondaryIndexes:
    # An actor's events in the same millisecond have the same index key; index keys need not be unique.
    - IndexName: ByActor
      KeySchema:
        - {AttributeName: actor, KeyType: HASH}
        - {AttributeName: at, KeyType: RANGE}
      Projection: {ProjectionType: ALL}

values:
  workspace: {uniform: [1, 5000]}
  at: {timestamp: millis}
  serial: {sequence: 1}
  user: {uniform: [1, 20000]}
  actor: {choice: [sync-service, "user-{user}"], weights: [60, 40]}

flows:
  append:
    steps:
      - put:
          workspace: "ws-{workspace}"
          event: "{at}#{serial}"
          actor: "{actor}"
          at: "{at}"
          action: document.update
          details: {pad: 260}

readers:
  # `list events` needs only the action attribute; `export events` also needs details.
  list events:
    rate: 5
    query: &latest {index: ByActor, key: {actor: "{actor}"}, descending: true, limit: 50}
  export events:
    rate: 1
    query: *latest

load:
  - {for: 20s, rate: 500}

goals:
  accepted_share: 0.999
  served_share: 0.99

designs:
  all:
    description: The index holds whole events.

  include:
    description: The index holds the action, so the list is cheap and only the export fetches from the table.
    indexes:
      ByActor: {Projection: {ProjectionType: INCLUDE, NonKeyAttributes: [action]}}
    readers:
      export events: {rate: 1, query: {<<: *latest, fetch: true}}

  keys-only:
    description: The index holds only keys, so both readers fetch every event from the table.
    extends: [include]
    indexes:
      ByActor: {Projection: {ProjectionType: KEYS_ONLY}}
    readers:
      list events: {rate: 5, query: {<<: *latest, fetch: true}}
