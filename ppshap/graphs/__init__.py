"""Causal graphs, as networkx ``DiGraph``s with edges from cause to effect."""
