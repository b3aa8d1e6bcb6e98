"""Tasks: what is observed, done, drawn and rewarded, for many copies of any simulator."""
