"""Stands for an array package that the model never calls. It brings another build of libdemomath."""

from _libraries import load

_library = load("arrays", "arrays")
