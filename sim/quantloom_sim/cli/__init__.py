"""The `quantloom` command: arguments in, tables out."""
