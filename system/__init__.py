"""What lowerdeck needs of the operating system and of Python: files, memory, threads."""
