"""Sees the modules inside torch.compile, and changes no kernel. docs/compiled.md says how."""
