"""The keeper: a small process that owns one agent's pipes and outlives the hub.

It runs as `python -I -S` with this folder as a top-level package, so its modules import each other
relatively and use nothing else of acphub. There is one keeper for each running agent, so they also
keep to the lightest parts of the standard library.
"""
