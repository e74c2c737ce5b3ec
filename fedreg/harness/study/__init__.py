"""What the user asked to compare, and the runs that it stands for."""
