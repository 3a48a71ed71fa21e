"""Answers from all the data at once."""
