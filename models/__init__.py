"""Plain Pyro programs for the examples, tests and benchmarks. They are not installed."""
