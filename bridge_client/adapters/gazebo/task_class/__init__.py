"""What a user's Python sees: the class `Task`, and the `World` that it is given."""
