"""Fuzz targets for the project's own parsers. Run `python -m fuzz --help`.

A target is a module with `SEEDS`, a list of inputs, and `check(data)`, which raises on a fault.
"""
