"""Presents saved results as tables and figures. Of fedreg it reads only `results`."""
