"""How the sum over orderings is computed. Nothing here knows Pyro or networkx."""
