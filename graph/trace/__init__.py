"""Running a function on arrays without values, to record its operators."""
