"""What each turn of a session changed: kept, shown and put back."""
