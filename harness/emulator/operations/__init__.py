"""Handles DynamoDB's operations on the emulator's model."""
