"""The browser page: its files, its login, and the views that it asks the hub for."""
