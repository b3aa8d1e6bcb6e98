"""What users configure: flags, config files and settings."""
