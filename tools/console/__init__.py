"""What every command shows and returns: messages, tables, progress, JSON and the exit status."""
