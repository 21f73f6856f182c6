"""Upper bounds on the distance of a model, each with the faults that prove it."""
