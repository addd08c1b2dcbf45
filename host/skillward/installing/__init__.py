"""Installing plugins and SKILL.md packages. Nothing that is installed runs outside the wall."""
