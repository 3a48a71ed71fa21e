"""What the user declares, and its binding to flat arrays."""
