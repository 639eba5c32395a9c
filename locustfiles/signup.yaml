# yaml-language-server: $schema=scenario.schema.json
format: 1
name: signup
description: Members are keyed by id and found by e-mail address, so the application reads its own writes from an index.

table:
  TableName: Members
  BillingMode: PAY_PER_REQUEST
  AttributeDefinitions:
    - {AttributeName: id, AttributeType: S}
    - {AttributeName: email, AttributeType: S}
  KeySchema:
    - {AttributeName: id, KeyType: HASH}
  GlobalSecondaryIndexes:
    - IndexName: ByEmail
      KeySchema:
        - {AttributeName: email, KeyType: HASH}
      Projection: {ProjectionType: ALL}

values:
  id: {uuid: v4}
  # Two consecutive arrivals get the same number. If both choose contested_email, they race to register it.
  pair: {sequence: 1, repeat: 2}
  contested_email: "twice-{pair}@example.com"
  email: {choice: ["{id}@example.com", "{contested_email}"], weights: [60, 40]}
  new_email: "{id}@example.org"

flows:
  member:
    steps:
      - do: register
      - if: "{email}"
        equals: "{contested_email}"
        then: [{stop: true}]
      - do: sign in
      - wait: [1s, 2s]
      - branch:
          - steps:
              - do: change address
              - branch: [{steps: [{do: try old address}]}, {steps: [{do: try new address}]}]
          - steps:
              - update: {key: {id: "{id}"}, set: {plan: paid}}
              - do: save profile

routines:
  register:
    - query: &by_email {index: ByEmail, key: {email: "{email}"}}
      found: &taken [{stop: true}]
    - &create {put: {id: "{id}", email: "{email}", plan: free, profile: {pad: 200}}}
  sign in:
    - query: *by_email
      missing: &not_found [{count: new members not found}]
  change address:
    - &readdress {update: {key: {id: "{id}"}, set: {email: "{new_email}"}}}
  try old address:
    - query: *by_email
      found: &old_resolves [{count: old addresses that still resolve}]
  try new address:
    - query: &by_new_email {index: ByEmail, key: {email: "{new_email}"}}
      missing: &new_missing [{count: new addresses that do not resolve}]
  save profile:
    - query: *by_email
      as: member
      found: [{do: write back}]
  # The application saves the member as it read it, so a stale read reverts the upgrade.
  write back:
    - update: {key: {id: "{id}"}, set: {plan: "{member.plan}", saved_at: {timestamp: iso}}}
    - if: "{member.plan}"
      equals: free
      then: [{count: upgrades undone by a stale read}]

duplicates:
  duplicate accounts: email

load:
  - {for: 25s, rate: 200}

goals:
  completed_share: 0.999
  counters:
    duplicate accounts: 0
    new members not found: 0
    old addresses that still resolve: 0
    new addresses that do not resolve: 0
    upgrades undone by a stale read: 0

designs:
  index:
    description: Every check goes through the index.

  consistent:
    description: A second item, keyed by the address, points to the member and is read consistently from the table.
    routines:
      register:
        - get: &pointer {key: {id: "EMAIL#{email}"}, consistent: true}
          found: *taken
        - *create
        - put: &points {id: "EMAIL#{email}", member_id: "{id}"}
      sign in:
        - get: *pointer
          missing: *not_found
      change address:
        - *readdress
        - put: &points_anew {id: "EMAIL#{new_email}", member_id: "{id}"}
        - &release {delete: {key: {id: "EMAIL#{email}"}}}
      try old address:
        - get: *pointer
          found: *old_resolves
      try new address:
        - get: {key: {id: "EMAIL#{new_email}"}, consistent: true}
          missing: *new_missing
      save profile:
        - get: *pointer
          as: address
          found:
            - get: {key: {id: "{address.member_id}"}, consistent: true}
              as: member
              found: [{do: write back}]

  guard:
    description: As consistent, but the address item is claimed with a condition, in one transaction with the member.
    extends: [consistent]
    # The loser of a race gets a transaction conflict, which SDKs do not retry.
    retry: {attempts: 4}
    routines:
      register:
        - transaction:
            - {put: *points, condition: {id: {exists: false}}}
            - *create
      change address:
        - transaction:
            - {put: *points_anew, condition: {id: {exists: false}}}
            - *release
            - *readdress

  requery:
    description: Every check goes through the index, and asks again with backoff while the answer may be stale.
    routines:
      register:
        - query: *by_email
          again: &until_found {until: found, attempts: 4, backoff: 10ms}
          found: *taken
        - *create
      sign in:
        - query: *by_email
          again: *until_found
          missing: *not_found
      try old address:
        - query: *by_email
          again: {<<: *until_found, until: missing}
          found: *old_resolves
      try new address:
        - query: *by_new_email
          again: *until_found
          missing: *new_missing
      save profile:
        - query: {<<: *by_email, filter: {plan: paid}}
          again: *until_found
          as: member
          found: [{do: write back}]
          # After the last attempt, the application uses the index entry even if it is stale.
          missing: [{query: *by_email, as: member, found: [{do: write back}]}]
