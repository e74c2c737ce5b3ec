"""The built-in algorithms, one to a file. Each is written against `xp`, for any back end."""
