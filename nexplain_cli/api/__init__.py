"""A module per command. Each holds the work, which takes a `Run`, and the public function that calls it."""
