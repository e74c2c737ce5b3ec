"""What runs are scored by: their predictions, or a generator's samples."""
