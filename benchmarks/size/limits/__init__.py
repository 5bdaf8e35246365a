"""Tries the limits in docs/limits.md from both sides, under a cap of 4 GB.

    python -m benchmarks limits [WORD ...]

Words choose the probes whose titles hold them. The largest size within a limit must run, or else end with exit status 2
and one line that says that memory is short. The next size must be refused with status 2 and one line. The cap is on the
address space, so it needs Linux.
"""
