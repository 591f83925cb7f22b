"""The collapsed Gaussian engine and the Bambi adapter. Both return the same tree."""
