"""What runs inside the wall: the author API, the worker (`runtime`) and the built-in skills."""

from skillward_plugins.context import Context
from skillward_plugins.file import File
from skillward_plugins.hooks import hookimpl
from skillward_plugins.marks import DynamicTool, skill, tool, toolset
from skillward_plugins.program import CommandResult
from skillward_plugins.results import Image, Page, SkillError, ToolResult

__all__ = [
    "CommandResult",
    "Context",
    "DynamicTool",
    "File",
    "Image",
    "Page",
    "SkillError",
    "ToolResult",
    "hookimpl",
    "skill",
    "tool",
    "toolset",
]
