"""From the options that the user typed to one typed RunConfig."""
