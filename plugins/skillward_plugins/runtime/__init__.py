"""The code that loads a plugin and runs its tools. The host never imports it."""
