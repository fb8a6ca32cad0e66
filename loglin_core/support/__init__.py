"""Pieces that every layer uses: arrays, checks, errors, stored objects and estimators."""
