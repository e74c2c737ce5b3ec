"""What the harness keeps on disk: the output folder, saved runs, and the workers' shared data."""
