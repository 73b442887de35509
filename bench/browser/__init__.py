"""Driving the page in a real browser. This needs Playwright, which the package does not."""
