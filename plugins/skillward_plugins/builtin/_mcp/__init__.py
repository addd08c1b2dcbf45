"""The skill that stands for a third-party MCP server. The host makes one for each table that names a server.

It speaks the few methods that tools need by itself: importing the SDK would add most of a second to each start.
"""
