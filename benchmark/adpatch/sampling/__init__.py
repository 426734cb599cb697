"""Who is held out in each repeat, and where patches are cut."""
