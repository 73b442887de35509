"""Sessions that agents start, and the limits on them."""
