"""From the options and the data of a run to the medium that reads them, and to their tables."""
