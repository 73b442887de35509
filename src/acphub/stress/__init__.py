"""The demo agent, and the scenarios that users, tests and benchmarks share."""
