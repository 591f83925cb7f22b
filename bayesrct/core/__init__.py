"""What every layer uses, and none of which is about trials."""
