"""What the commands share: options, output, messages and signals."""
