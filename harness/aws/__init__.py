"""Access to a DynamoDB endpoint: credentials, clients, the table life cycle, write guards and cleanup."""
