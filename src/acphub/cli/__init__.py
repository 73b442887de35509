"""The `acphub` command."""
