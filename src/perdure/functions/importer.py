"""Imports a functions directory as a private package, which isolates projects from each other.

Its modules get a custom `__import__`. It resolves sibling modules and the modules that ChatDev
would provide, without adding those names to `sys.modules` or changing `sys.path`.
"""

import builtins
import importlib
import itertools
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import module_from_spec
from pathlib import Path
from types import CodeType, ModuleType, SimpleNamespace
from typing import Any

lazy from perdure.functions import chatdev

_package_counter = itertools.count(1)
_CHATDEV_MODULES = frozendict(
    utils=("function_catalog", "attachments", "human_prompt"), entity=("messages",)
)


class FunctionPackage:
    """A package and its import finder. In its modules, `import functions` resolves to `root`."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.name = f"_perdure_functions_{next(_package_counter)}"
        spec = ModuleSpec(self.name, None, is_package=True)
        spec.submodule_search_locations = [str(root)]
        sys.modules[self.name] = module_from_spec(spec)
        sys.meta_path.insert(0, self)
        importlib.invalidate_caches()

    def import_file(self, file: Path) -> ModuleType:
        parts = file.relative_to(self.root).with_suffix("").parts
        return importlib.import_module(".".join([self.name, *parts]))

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name.startswith(f"{self.name}.") else None
        if spec and isinstance(spec.loader, SourceFileLoader):
            spec.loader = _FunctionModuleLoader(name, spec.loader.path, self)
        return spec

    def import_module(
        self,
        name: str,
        globals: dict[str, Any] | None = None,
        locals: dict[str, Any] | None = None,
        fromlist: Sequence[str] | None = (),
        level: int = 0,
    ) -> Any:
        if level == 0 and (chatdev_module := _resolve_chatdev_import(name, fromlist or ())):
            return chatdev_module
        top_level_name, dot, submodule_name = name.partition(".")
        private_name = (
            None
            if level
            else self._resolve_private_name(top_level_name, (globals or {}).get("__file__"))
        )
        if private_name is None:
            return builtins.__import__(name, globals, locals, fromlist or (), level)
        module = builtins.__import__(private_name + dot + submodule_name, fromlist=fromlist or ())
        return module if fromlist else sys.modules[private_name]

    def _resolve_private_name(self, top_level_name: str, importer: str | None) -> str | None:
        if top_level_name == "functions":
            return self.name
        # Installed modules take precedence: a tool file may be named `email.py` or `requests.py`.
        if (
            importer is None
            or top_level_name in sys.modules
            or importlib.util.find_spec(top_level_name)
        ):
            return None
        for directory in (Path(importer).parent, self.root):
            if (directory / f"{top_level_name}.py").is_file() or (
                directory / top_level_name
            ).is_dir():
                return ".".join(
                    [self.name, *directory.relative_to(self.root).parts, top_level_name]
                )
        return None


def _resolve_chatdev_import(name: str, fromlist: Sequence[str]) -> Any:
    top_level_name, _, submodule_name = name.partition(".")
    submodule_names = _CHATDEV_MODULES.get(top_level_name, ())
    package = SimpleNamespace(**dict.fromkeys(submodule_names, chatdev))
    if submodule_name in submodule_names:
        return chatdev if fromlist else package
    if name == "functions.function_calling.file" and tuple(fromlist) == ("FileToolContext",):
        return chatdev
    return (
        package
        if not submodule_name and fromlist and set(fromlist) <= set(submodule_names)
        else None
    )


class _FunctionModuleLoader(SourceFileLoader):
    def __init__(self, name: str, path: str, package: FunctionPackage) -> None:
        super().__init__(name, path)
        self._builtins = {**vars(builtins), "__import__": package.import_module}

    def get_code(self, fullname: str) -> CodeType:
        """Compile the source; cached bytecode would miss an edit made within the same second."""
        return self.source_to_code(self.get_data(self.path), self.path)

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__builtins__"] = self._builtins
        super().exec_module(module)
