"""Games that are made with the plug-in Godot RL Agents."""
