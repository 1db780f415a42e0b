"""What a process runs with: libraries, packages, settings, hardware and code."""
