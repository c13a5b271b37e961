"""`python -m weightport`."""

from weightport.cli import main

main(prog_name="weightport")
