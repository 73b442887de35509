"""Conversation items as HTML, for the page and for exports. All outside text is escaped here."""
