"""The emulator's HTTP server and child process: its only I/O."""
