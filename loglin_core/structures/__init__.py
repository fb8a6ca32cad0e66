"""Structures that answer questions about any scores."""
