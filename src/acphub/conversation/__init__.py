"""The fold from journal entries to conversation items. Nothing here does I/O."""
