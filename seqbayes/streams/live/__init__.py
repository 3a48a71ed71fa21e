"""Rows filtered as they arrive, and checkpoints to go on from."""
