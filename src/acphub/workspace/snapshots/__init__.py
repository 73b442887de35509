"""Reading the state of a work tree, and comparing two such states."""
