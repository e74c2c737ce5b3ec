"""A run's state and its clients' models, as files."""
