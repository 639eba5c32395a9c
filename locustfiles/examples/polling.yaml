# yaml-language-server: $schema=../scenario.schema.json
format: 1
name: polling
description: Many clients poll one index key for its newest 50 items. Their reads throttle while writes go on.

table:
  TableName: Posts
  AttributeDefinitions:
    - {AttributeName: id, AttributeType: S}
    - {AttributeName: feed, AttributeType: S}
    - {AttributeName: posted_at, AttributeType: S}
  KeySchema:
    - {AttributeName: id, KeyType: HASH}
  GlobalSecondaryIndexes:
    - IndexName: ByFeed
      KeySchema:
        - {AttributeName: feed, KeyType: HASH}
        - {AttributeName: posted_at, KeyType: RANGE}
      Projection: {ProjectionType: ALL}

preload:
  count: 50
  put: &post {id: {uuid: v4}, feed: front-page, posted_at: {timestamp: iso}, title: {pad: 60}, body: {pad: 3900}}

flows:
  publish:
    steps:
      - put: *post

readers:
  # A page of 50 items of 4 KB consumes 25 RCU, so one partition (3,000 RCU) serves 120 pages per second.
  poll:
    rate: 200
    query: {index: ByFeed, key: {feed: front-page}, descending: true, limit: 50}

load:
  - {for: 15s, rate: 20}

designs:
  whole-items:
    description: The index holds whole posts.
  titles-only:
    description: The index holds only what the page shows.
    indexes:
      ByFeed: {Projection: {ProjectionType: INCLUDE, NonKeyAttributes: [title]}}
