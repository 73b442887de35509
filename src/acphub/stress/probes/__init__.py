"""Raw ACP clients that treat every relay alike, and cost next to nothing while the clock runs.

They record bytes with the time of each read, and decode frames and JSON only afterwards.
"""
