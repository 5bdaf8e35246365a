"""Keras's layers, translated into the engine's."""
