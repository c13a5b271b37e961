"""weightport against its peers and against the frameworks' own classes. Run `python -m tools.benchmark --help`."""
