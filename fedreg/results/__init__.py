"""The typed record of a run, the files that hold it, and its score."""
