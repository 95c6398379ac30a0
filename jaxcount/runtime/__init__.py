"""Process settings, devices, distributed execution and caches of compiled code."""
