"""A module per command. Each holds the work, which takes a `Context`, and the public function that calls it."""
