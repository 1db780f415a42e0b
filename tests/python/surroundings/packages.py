"""Builds Python packages that bring their own shared libraries, as wheels do."""

import subprocess

MODULE = """
import ctypes, os
import torch
library = ctypes.CDLL(os.path.join(os.path.dirname(__file__), "lib{name}.so"))
library.call.restype, library.call.argtypes = ctypes.c_float, [ctypes.c_float]

class Layer(torch.nn.Module):
    def forward(self, x):
        factors = [library.call(value) for value in x.flatten().tolist()]
        return x * torch.tensor(factors).view(x.shape)

def scale(x):
    return Layer.forward(None, x)
"""


def compile_library(path, source, *options):
    arguments = [
        "cc",
        "-shared",
        "-fPIC",
        "-x",
        "c",
        "-",
        "-x",
        "none",
        f"-Wl,-soname,{path.name}",
        "-o",
        path,
        *options,
    ]
    subprocess.run(arguments, input=source, text=True, check=True)
    return path


def build(root, name, formula, shared="libshared.so.2", with_torch=True):
    """The package's `Layer` multiplies by `formula`, which lies in its own copy of `shared`."""
    folder = root / name
    folder.mkdir()
    copy = compile_library(folder / shared, f"float formula(float x) {{ return {formula}; }}")
    source = "float formula(float); float call(float x) { return formula(x); }"
    compile_library(folder / f"lib{name}.so", source, copy, "-Wl,-rpath,$ORIGIN")
    module = MODULE.format(name=name)
    (folder / "__init__.py").write_text(module if with_torch else module.replace("import torch", "").split("class")[0])
    return copy
