"""Reading the PyTorch or Hugging Face data sets that a user's function returns."""
