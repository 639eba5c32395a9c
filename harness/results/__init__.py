"""The saved formats, their storage, and the rules that decide validity and thresholds."""
