"""The general engine: any model as a Bambi model, sampled by nutpie."""
