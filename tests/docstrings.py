"""Holding the docstrings of public names to their signatures, and running their examples."""

import doctest
import importlib
import inspect
import re

import jax
import jax.numpy as jnp

import enfold
from enfold.adapters import SuiteAdapter
from enfold.registry import Suite


def public_callables(module):
    """Each exported function and class, and each method that one of those classes introduces."""
    for name in module.__all__:
        value = getattr(module, name)
        if callable(value):
            yield name, value
        for base in value.__mro__ if inspect.isclass(value) else ():
            for member, method in vars(base).items():
                is_new = not any(hasattr(parent, member) for parent in base.__mro__[1:])
                if base.__module__.startswith("enfold") and is_new and member[0] != "_":
                    method = getattr(method, "__func__", method)
                    if inspect.isfunction(method):
                        yield f"{name}.{member}", method


def omissions(name, value):
    text = inspect.getdoc(value) or ""
    if not text:
        yield f"{name} has no docstring"
    if inspect.isclass(value) and issubclass(value, Exception):
        return
    signature = inspect.signature(value)
    if inspect.isclass(value) and issubclass(value, enfold.WrappedState | SuiteAdapter):
        text = "".join(base.__doc__ or "" for base in value.__mro__)
    if name in vars(Suite) and value.__module__.startswith("enfold.adapters."):
        return  # As a method that overrides another, it keeps a contract that is written once.
    arguments = [argument for argument in signature.parameters if argument not in ("self", "cls")]
    for argument in arguments:
        if not re.search(rf"^ +\**{argument}: ", text, re.MULTILINE):
            yield f"{name} does not describe {argument}"
    gives = inspect.isfunction(value) and signature.return_annotation is not None
    if gives and arguments and "Returns:" not in text:
        yield f"{name} does not describe its result"


def check_docstrings(module_name):
    """Returns the number of examples that ran."""
    module = importlib.import_module(module_name)
    members = dict(public_callables(module))
    assert [problem for item in members.items() for problem in omissions(*item)] == []
    runner, parser = doctest.DocTestRunner(), doctest.DocTestParser()
    for text in dict.fromkeys(value.__doc__ or "" for value in members.values()):
        names = {**vars(module), "enfold": enfold, "jax": jax, "jnp": jnp}
        runner.run(parser.get_doctest(text, names, module_name, None, 0))
    assert runner.failures == 0
    return runner.tries
