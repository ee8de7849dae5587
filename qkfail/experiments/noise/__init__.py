"""A study of one kernel under shot and device noise."""
