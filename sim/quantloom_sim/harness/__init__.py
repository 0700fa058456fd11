"""Building and running simulators, and driving a unit's streams."""
