"""The file formats that data comes in, one to a file."""
