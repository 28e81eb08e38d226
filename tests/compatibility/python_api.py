"""Lists the public Python names and signatures by the path that a user types, not by where they are defined."""

import ast
import inspect
import sys
import textwrap
import typing
from contextlib import suppress
from importlib import import_module
from inspect import Parameter

from pydantic import BaseModel

MODULES = [
    "lakepact",
    "lakepact.dagster",
    "lakepact.kedro",
    "lakepact.mlflow",
    "lakepact.pyiceberg",
    "lakepact_events.types",
]
PROTOCOL_METHODS = {"__enter__", "__exit__", "__aenter__", "__aexit__", "__iter__", "__aiter__"}


def items(released):
    for module_name in MODULES:
        module = import_module(module_name)
        # A released name still counts once it is imported from somewhere else.
        moved = {name for name in dir(module) if f"{module_name}.{name}" in released}
        for name in moved | exported_names(module):
            yield from describe(f"{module_name}.{name}", getattr(module, name))


def exported_names(module):
    if hasattr(module, "__all__"):
        return set(module.__all__)
    return {
        name
        for name, value in vars(module).items()
        if not name.startswith("_")
        and (getattr(value, "__module__", None) == module.__name__ or name.isupper())
        and name != "TYPE_CHECKING"
    }


def describe(path, value):
    yield path
    if inspect.isclass(value):
        yield from (f"{path} is a {base.__name__}" for base in value.__mro__[1:] if is_public_base(base))
        if issubclass(value, BaseModel):
            value.model_rebuild()  # a deferred model has no real signature until its first use
        with suppress(ValueError):  # an exception without a constructor of its own has no signature
            yield from parameters(path, inspect.signature(value).parameters.values())
        yield from members(path, value, {value})
    elif callable(value):
        yield from function(path, value, set())


def is_public_base(cls):
    if not is_ours(cls):
        return cls is BaseModel or (issubclass(cls, Exception) and cls.__module__ == "builtins")
    return any(getattr(import_module(module), cls.__name__, None) is cls for module in MODULES)


def is_ours(value):
    return inspect.isclass(value) and value.__module__.startswith("lakepact")


def parameters(path, declared):
    for position, parameter in enumerate(declared):
        name = parameter.name
        if parameter.kind is Parameter.VAR_POSITIONAL:
            yield f"{path} takes *args from position {position}"
        elif parameter.kind is Parameter.VAR_KEYWORD:
            yield f"{path} takes **kwargs"
        elif not name.startswith("_"):
            if parameter.kind is not Parameter.POSITIONAL_ONLY:
                yield f"{path} takes keyword {name}"
            if parameter.kind is not Parameter.KEYWORD_ONLY:
                yield f"{path} takes {name} at position {position}"
            if parameter.default is Parameter.empty:
                yield f"{path} requires {name}"
            elif isinstance(parameter.default, str | int | float):
                yield f"{path} defaults {name} to {parameter.default!r}"


def function(path, value, seen, has_self=False):
    yield f"{path} is {'async' if inspect.iscoroutinefunction(value) else 'sync'}"
    declared = list(inspect.signature(value).parameters.values())
    yield from parameters(path, declared[1:] if has_self else declared)
    yield from result(f"{path}()", value, seen)


def result(path, value, seen):
    """Yields the members of the Lakepact objects that a function returns."""
    value = inspect.unwrap(value)
    annotation = inspect.get_annotations(value).get("return")
    for cls in classes_in(annotation, vars(sys.modules[value.__module__])):
        if cls not in seen:
            yield from members(path, cls, seen | {cls})


def classes_in(annotation, namespace):
    if isinstance(annotation, typing.ForwardRef):
        annotation = annotation.__forward_arg__
    if isinstance(annotation, str):
        try:
            annotation = eval(annotation, dict(namespace))
        except NameError:  # the name is imported for type checkers only
            return
    if is_ours(annotation):
        yield annotation
    if typing.get_origin(annotation) is not typing.Literal:
        for argument in typing.get_args(annotation):
            yield from classes_in(argument, namespace)


def members(path, cls, seen):
    names = set()
    for base in filter(is_ours, cls.__mro__):
        names |= {*vars(base), *inspect.get_annotations(base), *instance_attributes(base)}
    for name in names - {"model_config"}:
        if name in PROTOCOL_METHODS:
            yield f"{path}.{name}"
        elif not name.startswith("_"):
            yield f"{path}.{name}"
            member = inspect.getattr_static(cls, name, None)
            if isinstance(member, staticmethod | classmethod) or inspect.isfunction(member):
                yield from function(f"{path}.{name}", getattr(cls, name), seen, inspect.isfunction(member))
            elif getter := getattr(member, "fget", None) or getattr(member, "func", None):
                yield from result(f"{path}.{name}", getter, seen)


def instance_attributes(cls):
    """Returns the names that the class's methods assign to `self`."""
    tree = ast.parse(textwrap.dedent(inspect.getsource(cls)))
    return {
        node.attr
        for node in ast.walk(tree)
        if isinstance(node, ast.Attribute)
        and isinstance(node.ctx, ast.Store)
        and getattr(node.value, "id", None) == "self"
    }
