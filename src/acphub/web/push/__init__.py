"""Web Push: telling a device, with the page closed, that a session needs it or has finished."""
