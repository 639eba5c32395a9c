Resources:
  Orders:
    Type: AWS::DynamoDB::Table
    Properties:
      TableName: ${sls:stage}-orders
      Tags: [{Key: token, Value: "${self:custom.token}"}]
      AttributeDefinitions:
        - {AttributeName: id, AttributeType: S}
        - {AttributeName: status, AttributeType: S}
        - {AttributeName: placed_at, AttributeType: N}
      KeySchema:
        - {AttributeName: id, KeyType: HASH}
      ProvisionedThroughput: ${self:custom.capacity}
      GlobalSecondaryIndexes:
        - IndexName: ${env:INDEX_NAME, "ByStatus"}
          KeySchema:
            - {AttributeName: status, KeyType: HASH}
            - {AttributeName: placed_at, KeyType: RANGE}
          Projection: {ProjectionType: INCLUDE, NonKeyAttributes: [total, note]}
          ProvisionedThroughput: ${self:custom.capacity}
