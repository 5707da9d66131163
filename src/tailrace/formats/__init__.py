"""Changes as the messages of other change data capture tools."""
