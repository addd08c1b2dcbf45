"""MCP, through the official SDK. Importing that is slow, so nothing else loads this package."""

from skillward.mcp.http import HttpApp
from skillward.mcp.stdio import serve_stdio

__all__ = ["HttpApp", "serve_stdio"]
