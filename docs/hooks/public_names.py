"""A Griffe extension, so that mkdocstrings shows each public name wherever its value was defined."""

import inspect
from typing import Any

import griffe

import glueball
from glueball import array_api
from glueball.nd.core.on_demand import public_modules

MODULES = [*public_modules(glueball), *public_modules(array_api)]
PUBLIC = {id(getattr(module, name)) for module in MODULES for name in module.__all__}


class PublicNames(griffe.Extension):
    def on_module_members(self, *, node: Any, mod: Any, agent: Any, **kwargs: Any) -> None:
        if node.obj not in MODULES:
            return
        for name in mod.members.keys() - {*node.obj.__all__}:
            if not mod.members[name].is_alias and not mod.members[name].is_module:
                mod.del_member(name)
        for name in node.obj.__all__:
            value = getattr(node.obj, name)
            is_ours = (getattr(value, "__module__", None) or "").startswith("glueball")
            if is_ours and inspect.isroutine(inspect.unwrap(value)):  # a factory's function is not in its module
                mod.del_member(name)
                agent.handle_function(griffe.ObjectNode(value, name, node))
            elif not is_ours and not inspect.ismodule(value):  # a constant, or one of NumPy's names
                shown = (
                    f"{value.__module__}.{value.__name__}" if callable(value) else repr(value).partition(" at 0x")[0]
                )
                mod.set_member(name, griffe.Attribute(name, value=shown))

    def on_class_members(self, *, node: Any, cls: Any, agent: Any, **kwargs: Any) -> None:
        """Adds the methods that come from a base class which has no page."""
        listed = {base for parent in node.obj.__mro__[1:] if id(parent) in PUBLIC for base in parent.__mro__}
        for base in node.obj.__mro__[1:]:
            if base not in listed and base.__module__.startswith("glueball"):
                for name, method in vars(base).items():
                    if inspect.isfunction(method) and name not in cls.members:
                        agent.handle_function(griffe.ObjectNode(method, name, node))
