"""Agents from the ACP registry: its index, and installing what that lists."""
