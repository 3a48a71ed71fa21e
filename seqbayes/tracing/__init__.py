"""From a plain Python function to a tape of operations, and playing it."""
