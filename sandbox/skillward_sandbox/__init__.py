"""The wall: confine, start, limit and kill processes, and talk to them. It knows nothing of skills."""
