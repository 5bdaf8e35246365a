"""Files of arrays, and the model that bare weights suggest."""
