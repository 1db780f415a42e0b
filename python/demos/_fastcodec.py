"""Stands for a decoder that the model never calls. Its library was linked with -ffast-math."""

from _libraries import load

_library = load("fast", "fastcodec")
