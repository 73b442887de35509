"""What usage costs: listed prices, the prices in config.toml, and the sums."""
