"""Reading a posterior: predictions for rows in each arm."""
