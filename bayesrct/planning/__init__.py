"""Before the trial: draw its assignment, and rehearse its analysis."""
