"""The `shotmill` command."""
