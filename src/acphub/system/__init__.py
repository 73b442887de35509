"""The machine under the hub: how its systems differ, and how its clocks do."""
