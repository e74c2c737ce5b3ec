"""Plans rounds and runs them, in the calling process."""
