"""The `Filter` protocol, and the methods that follow it."""
