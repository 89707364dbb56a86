"""The HTML page that `lowerdeck inspect --html` writes."""
