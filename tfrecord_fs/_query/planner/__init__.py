"""The planner, which turns a source into tasks, and the code that runs a task."""
