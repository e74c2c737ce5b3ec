"""`python -m fedreg`."""

from fedreg.cli import main

main()
