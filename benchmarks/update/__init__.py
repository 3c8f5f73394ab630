"""Our update against that of verl's own engine, in the settings of a GPU."""
