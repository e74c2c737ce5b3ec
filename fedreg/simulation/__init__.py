"""Plans, runs and scores the rounds of one run, in the calling process."""
