"""One session. `state` decides, `driver` acts, and `session` is what everything else uses."""
