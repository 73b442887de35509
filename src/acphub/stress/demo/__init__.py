"""An ACP agent that needs no key and no network, and changes no file."""
