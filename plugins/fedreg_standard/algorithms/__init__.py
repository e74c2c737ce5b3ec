"""The built-in algorithms. Each is written against `xp`, for any back end."""
