"""The methods by which an agent starts and directs other sessions."""

CALLER = "_acphub/caller"
START = "_acphub/children/start"
PROMPT = "_acphub/children/prompt"
CANCEL = "_acphub/children/cancel"
