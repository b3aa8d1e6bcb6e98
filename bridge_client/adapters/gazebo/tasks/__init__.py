"""The task language of <bridge:task>, and the class for tasks in Python."""
