"""The kinds of input. Each is a `Medium`, which knows its own encoding, segments and baselines."""
