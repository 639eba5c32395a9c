Transform: AWS::Serverless-2016-10-31
Parameters:
  Stage: {Type: String, Default: dev, AllowedValues: [dev, prod]}
  Reads: {Type: Number, Default: "300"}
  Projected: {Type: CommaDelimitedList, Default: "total, note"}
Mappings:
  Capacity:
    dev: {Writes: "200"}
    prod: {Writes: 900}
Conditions:
  Prod: !Equals [!Ref Stage, prod]
  Audited: !And [!Condition Prod, !Not [!Equals [!Ref Reads, 0]]]
Resources:
  Queue:
    Type: AWS::SQS::Queue
  Orders:
    Type: AWS::DynamoDB::Table
    Properties:
      TableName: !Join ["-", [!Sub "${Stage}", orders]]
      Tags: [{Key: queue, Value: !GetAtt Queue.Arn}]
      AttributeDefinitions:
        - {AttributeName: id, AttributeType: S}
        - {AttributeName: status, AttributeType: S}
        - {AttributeName: placed_at, AttributeType: N}
        - !If [Audited, {AttributeName: auditor, AttributeType: B}, !Ref "AWS::NoValue"]
      KeySchema:
        - {AttributeName: id, KeyType: HASH}
      ProvisionedThroughput: &capacity
        ReadCapacityUnits: !Ref Reads
        WriteCapacityUnits: !FindInMap [Capacity, !Ref Stage, Writes]
      GlobalSecondaryIndexes:
        - IndexName: !Select [1, !Split ["/", index/ByStatus]]
          KeySchema:
            - {AttributeName: status, KeyType: HASH}
            - {AttributeName: placed_at, KeyType: RANGE}
          Projection: {ProjectionType: INCLUDE, NonKeyAttributes: !Ref Projected}
          ProvisionedThroughput: *capacity
        - Fn::If:
            - Audited
            - IndexName: ByAuditor
              KeySchema: [{AttributeName: auditor, KeyType: HASH}]
              Projection: {ProjectionType: KEYS_ONLY}
              ProvisionedThroughput: *capacity
            - Ref: AWS::NoValue
  Sessions:
    Type: AWS::Serverless::SimpleTable
    Properties:
      PrimaryKey: {Name: token, Type: Binary}
