"""A round as pure functions of arrays. Nothing here loops over clients or batches."""
