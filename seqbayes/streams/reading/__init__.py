"""Files and tables as people have them, read into Datasets."""
