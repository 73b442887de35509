"""Search, usage and export: the methods, and the indexing behind them."""
