"""Models over trees."""
