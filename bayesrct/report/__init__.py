"""What is written for a reader: the summary and its notes."""
