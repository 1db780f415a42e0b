"""Edits a script as the fixes in a report say, and in no other way."""

import ast
import re

# A fix names a constructor call, with `...` for the arguments that stay.
CALL = re.compile(r"\b[A-Za-z_][\w.]*\.[A-Z]\w*\((?:[^()]|\([^()]*\))*\)")
REPLACEMENT = re.compile(r"use `([^`]+)` in place of `([\w.]+)`")
METHOD = re.compile(r"call `(\w+)\.(\w+)\(\)`")


def applied(source: str, fixes: list[str], function: str = "port") -> str:
    tree = ast.parse(source)
    (body,) = (node for node in tree.body if isinstance(node, ast.FunctionDef) and node.name == function)
    for new, old in {pair for fix in fixes for pair in REPLACEMENT.findall(fix)}:
        _replace(body, ast.parse(new, mode="eval").body, old.rpartition(".")[2])
    for variable, method in {pair for fix in fixes for pair in METHOD.findall(fix)}:
        made = next(line for line in body.body if ast.unparse(line).startswith(f"{variable} = "))
        body.body.insert(body.body.index(made) + 1, ast.parse(f"{variable}.{method}()").body[0])
    for text in (text for fix in fixes for text in CALL.findall(REPLACEMENT.sub("", fix))):
        wanted = ast.parse(text, mode="eval").body
        calls = [node for node in ast.walk(body) if isinstance(node, ast.Call) and _class(node) == _class(wanted)]
        assert calls, f"the script has no call for the fix {text}"
        for call in calls:
            _edit(call, wanted)
    return ast.unparse(tree)


def _replace(body: ast.FunctionDef, wanted: ast.Call, old: str) -> None:
    """An optimizer keeps its first argument, the parameters."""
    (call,) = (node for node in ast.walk(body) if isinstance(node, ast.Call) and _class(node) == old)
    call.func, call.args, call.keywords = wanted.func, call.args[:1], wanted.keywords
    body.body.insert(0, ast.parse(f"import {ast.unparse(wanted.func).rpartition('.')[0]}").body[0])


def _class(call: ast.Call) -> str:
    return ast.unparse(call.func).rpartition(".")[2]


def _edit(call: ast.Call, wanted: ast.Call) -> None:
    if any(isinstance(each, ast.Constant) and each.value is ... for each in wanted.args):
        named = {keyword.arg for keyword in wanted.keywords}
        call.keywords = [keyword for keyword in call.keywords if keyword.arg not in named] + wanted.keywords
    else:
        call.args, call.keywords = wanted.args, wanted.keywords
