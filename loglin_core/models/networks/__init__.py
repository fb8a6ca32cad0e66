"""Models over graphs, and joint log-linear models."""
