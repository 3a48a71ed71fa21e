"""Pictures of results. They are imported only when asked for, since Matplotlib is slow to load."""
