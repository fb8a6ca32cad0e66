"""Dicts, strings, arrays, text and templates, turned into one sparse corpus."""
