"""The Delta Lake transaction log, as far as the lake algorithm needs it."""
