# The table is from table Orders. The traffic is a guess: make it yours.
# Given many values so that lag can be measured: status. That hides a hot key; put the real values in to see
# throttling.
format: 1
name: Orders

table:
  TableName: Orders
  BillingMode: PAY_PER_REQUEST
  AttributeDefinitions:
    - {AttributeName: id, AttributeType: S}
    - {AttributeName: status, AttributeType: S}
  KeySchema:
    - {AttributeName: id, KeyType: HASH}
  GlobalSecondaryIndexes:
    - IndexName: ByStatus
      KeySchema:
        - {AttributeName: status, KeyType: HASH}
      Projection: {ProjectionType: ALL}

# A definition cannot tell which keys are hot. Correct each guess, then remove its `guessed` mark.
values:
  other_attributes: {pad: 200, guessed: true}  # guess: their size in bytes
  id: {uuid: v4, guessed: true}  # guess: different for every item
  status: {uniform: [1, 100000], guessed: true}  # guess: likely far fewer, but probes cannot follow an index key with over probes.read_budget entries
  next_status: {uniform: [1, 100000], guessed: true}  # guess: likely far fewer, but probes cannot follow an index key with over probes.read_budget entries

# Each arrival writes a new item and then changes it once. The weights are guesses too.
flows:
  item:
    steps:
      - put:
          id: "{id}"
          status: "{status}"
          payload: "{other_attributes}"
      - wait: [1s, 2s]
      - branch:
          - weight: 40  # moves index entries
            steps:
              - update:
                  set:
                    status: "{next_status}"
          - weight: 40  # changes index entries in place
            steps:
              - update:
                  set:
                    revision: 2
          - weight: 20
            steps:
              - delete: {}

# Arrivals a second. Raise the rate to your peak to see which index throttles first.
load:
  - {for: 20s, rate: 50}

# readers:
#   read ByStatus: {rate: 5, query: {index: ByStatus, key: {status: "{status}"}, limit: 25}}
# thresholds: {accepted_share: 0.999, lag: {p99: 500ms}}
