"""Windows onto a journal, rendered in a process of their own so that the hub never waits."""
