service: shop
provider:
  name: aws
  stage: ${opt:stage, 'dev'}
params:
  default: {reads: 300}
  prod: {reads: 600}
custom:
  stage: ${opt:stage, self:provider.stage}
  token: ${ssm:/shop/token}
  writes: {dev: 200, prod: 900}
  capacity:
    ReadCapacityUnits: ${param:reads}
    WriteCapacityUnits: ${self:custom.writes.${self:custom.stage}, self:custom.writes.dev}
resources:
  - ${file(./serverless-orders.yml)}
  - Outputs:
      Arn: {Value: !Sub "arn:aws:dynamodb:${AWS::Region}"}
