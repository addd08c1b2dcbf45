"""MCP, through the official SDK. Importing that is slow, so only `serve` loads this package."""
