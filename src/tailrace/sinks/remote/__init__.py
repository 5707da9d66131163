"""What the sinks that send messages to a server share: reading their options, and HTTP."""
