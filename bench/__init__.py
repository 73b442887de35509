"""Benchmarks of acphub beside its peers. Run `python -m bench --help`."""
