"""From a table of any format to labels, clients and features."""
