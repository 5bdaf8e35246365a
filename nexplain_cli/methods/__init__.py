"""The explanation methods: arrays in, results out."""
