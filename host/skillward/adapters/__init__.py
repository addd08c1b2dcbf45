"""A conversation's tools for model APIs and agent frameworks. Each has a module, which alone imports its package."""
