"""All that savecheck knows of torch: it tells of each optimizer step, and of the state at it."""
