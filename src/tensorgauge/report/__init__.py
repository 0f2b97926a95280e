"""Results to a Document, and a Document to each format. Nothing here computes a figure."""
