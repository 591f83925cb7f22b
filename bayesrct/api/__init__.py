"""The public calls and the accessors, which check keywords and delegate."""
