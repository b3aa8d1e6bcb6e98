"""The learning suite: how well the untouched presets learn, through the bridge."""
