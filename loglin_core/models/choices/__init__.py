"""Models of a single choice."""
