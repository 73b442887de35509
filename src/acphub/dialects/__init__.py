"""The forms in which clients speak ACP. No I/O.

Agents and the journal speak version 1, with every capability that the hub can show. A `Dialect`
translates between that and what one client declared: version 1 with fewer capabilities, or 2.
"""
