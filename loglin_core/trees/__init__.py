"""Trees, and the grammars that they are made of."""
