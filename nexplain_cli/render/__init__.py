"""Results as tables, files and pictures. Nothing here sees a model."""
