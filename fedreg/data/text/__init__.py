"""Free text: reading it, cutting it into tokens, and making rows of those."""
