"""The emulator's model of storage, capacity and replication. It does no I/O and reads no clock."""
