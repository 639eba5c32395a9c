"""DynamoDB's validation of parameters, table definitions, items and keys, with its error messages."""
