"""DynamoDB's rules, with no I/O: schemas, values, capacity costs, expressions and errors."""
