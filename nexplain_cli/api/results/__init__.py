"""Results as programs get them: those of `core`, joined to the ways of showing and saving them."""
