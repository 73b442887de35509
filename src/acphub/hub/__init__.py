"""Sessions, turns, questions and subscriptions, behind ACP's methods and the hub's own."""
