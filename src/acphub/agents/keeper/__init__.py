"""The keeper: a small process that owns one agent's pipes and outlives the hub.

It runs as `python -I -S`, and uses nothing else of acphub but `system`. There is one keeper for
each running agent, so its modules keep to the lightest parts of the standard library.
"""
