"""`restricted_python = true`: the plugin's own source is held to a subset of the language.

This is a layer on top of the wall, never in its place. RestrictedPython's defaults suit short scripts,
so the policy here adds what a typed skill class needs: annotations, `self.n += 1`, `async` and `super()`.
"""

import ast
import builtins
import operator
import os
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, SourceFileLoader
from pathlib import PurePath
from types import CodeType, ModuleType
from typing import Any

from RestrictedPython import RestrictingNodeTransformer, compile_restricted_exec, safe_builtins
from RestrictedPython.Guards import guarded_iter_unpack_sequence, guarded_unpack_sequence, safer_getattr_raise

from skillward_plugins.protocol import Load

IMPORTS = """__future__ abc base64 bisect calendar collections collections.abc copy dataclasses datetime
    decimal enum fractions functools hashlib heapq itertools json logging math pydantic random re skillward
    statistics textwrap time typing typing_extensions unicodedata uuid zoneinfo"""
_BUILTINS = """Ellipsis NotImplemented PermissionError TimeoutError FileNotFoundError aiter all anext any
    ascii bin bytearray bytes classmethod dict enumerate filter format frozenset iter list map max min next
    object print property reversed set sorted staticmethod sum super tuple zip"""


class _Policy(RestrictingNodeTransformer):  # type: ignore[misc]
    visit_AsyncFunctionDef = RestrictingNodeTransformer.visit_FunctionDef
    visit_AsyncWith = RestrictingNodeTransformer.visit_With
    visit_AnnAssign = visit_Await = visit_AsyncFor = RestrictingNodeTransformer.node_contents_visit

    def visit_AugAssign(self, node: ast.AugAssign) -> Any:
        return self.node_contents_visit(node)  # an attribute or an item as the target passes the write guard

    def visit_Name(self, node: ast.Name) -> Any:
        return node if node.id == "print" and isinstance(node.ctx, ast.Load) else super().visit_Name(node)

    def visit_Attribute(self, node: ast.Attribute) -> Any:
        return node if ast.unparse(node) == "super().__init__" else super().visit_Attribute(node)

    def visit_ClassDef(self, node: ast.ClassDef) -> Any:
        """The default would replace the metaclass, and drop the class's keywords without a word."""
        self.check_name(node, node.name)
        if any(keyword.arg in ("metaclass", None) for keyword in node.keywords):
            self.error(node, "A metaclass is not allowed.")
        return self.node_contents_visit(node)


class Restrictor:
    """An import finder that puts the plugin's own modules through the restricted compiler."""

    def __init__(self, order: Load) -> None:
        self._code = frozenset(order.source.code)
        self._listed = {*IMPORTS.split(), *order.imports}
        self._packages = tuple(f"{name}." for name in order.imports)
        self._own = {os.path.basename(path).removesuffix(".py") for path in self._code}
        self.builtins = {
            **safe_builtins,
            **{name: getattr(builtins, name) for name in _BUILTINS.split()},
            "__import__": self._import,
            "_getattr_": self._getattr,
            "getattr": self._getattr,
            "hasattr": lambda owner, name: self._getattr(owner, name, self) is not self,
            "_write_": _writable,
            "_getitem_": operator.getitem,
            "_getiter_": iter,
            "_apply_": operator.call,
            "_unpack_sequence_": guarded_unpack_sequence,
            "_iter_unpack_sequence_": guarded_iter_unpack_sequence,
        }

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        specs = (finder.find_spec(name, path) for finder in sys.meta_path if finder is not self)
        return next((self.adapt(spec) for spec in specs if spec), None)

    def adapt(self, spec: ModuleSpec) -> ModuleSpec:
        if spec.origin and spec.has_location:
            file = os.path.realpath(spec.origin)
            if not self._code.isdisjoint([file, *map(str, PurePath(file).parents)]):
                if not file.endswith(".py"):
                    raise ImportError(f"{file} is not Python source, so restricted_python cannot check it")
                spec.loader = _Loader(spec.name, spec.origin, self.builtins)
        return spec

    def _allowed(self, module: str) -> bool:
        own = isinstance(getattr(sys.modules.get(module), "__loader__", None), _Loader)
        unloaded = module not in sys.modules and module.partition(".")[0] in self._own - sys.stdlib_module_names
        return own or unloaded or module in self._listed or module.startswith(self._packages)

    def _import(self, name: str, scope: Any = None, _: Any = None, names: Any = (), level: int = 0) -> ModuleType:
        # A list comes from C code that imports for itself, as `strptime` does. A statement passes a tuple.
        if type(names) is not list and not level and not self._allowed(name):
            raise ImportError(f'restricted_python does not allow "{name}": add it to the skill\'s `imports`')
        module = builtins.__import__(name, scope, None, names, level)
        for imported in names or ():
            self._getattr(module, imported)
        return module

    def _getattr(self, owner: object, name: str, *default: object) -> object:
        """An allowed module is not a way to those that it imports."""
        value = safer_getattr_raise(owner, name, *default)
        if isinstance(value, ModuleType):
            spelled = f"{owner.__name__}.{name}" if isinstance(owner, ModuleType) else value.__name__
            if not (self._allowed(value.__name__) or self._allowed(spelled)):
                raise ImportError(f'restricted_python does not allow "{value.__name__}", reached as "{name}"')
        return value


class _Loader(SourceFileLoader):
    def __init__(self, name: str, path: str, names: dict[str, Any]) -> None:
        super().__init__(name, path)
        self._builtins = names

    def get_code(self, name: str) -> CodeType:
        """Always from the source: a cached .pyc was not compiled here."""
        result = compile_restricted_exec(self.get_data(self.path), self.path, policy=_Policy)
        if result.errors:
            raise SyntaxError("; ".join(f"{self.path}, {error}" for error in result.errors) + " (restricted_python)")
        return result.code  # type: ignore[no-any-return]

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__builtins__"] = self._builtins
        super().exec_module(module)


def _writable(target: object) -> object:
    if isinstance(target, ModuleType | str):
        raise TypeError(f"restricted_python does not allow changing a {type(target).__name__}")
    return target
