"""Each module is one benchmark: a docstring, and `run(runs)`."""
