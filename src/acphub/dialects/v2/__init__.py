"""Version 2 for clients, over agents and a journal that speak version 1."""
