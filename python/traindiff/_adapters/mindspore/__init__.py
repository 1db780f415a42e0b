"""Turns MindSpore's calls into events. It is imported only after the script has imported MindSpore."""
