"""The methods that a hub calls on its clients, beside ACP's."""

CLOSED = "_acphub/closed"
LOGINS = "_acphub/logins"
PROBLEM = "_acphub/problem"
RECEIPT = "_acphub/receipt"
REMOVED = "_acphub/removed"
