"""Models and problems for the examples, tests and benchmarks. They are not installed."""
