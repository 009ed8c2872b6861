"""Whether Python code is a function of its inputs alone, with no chance or memory of its own."""
