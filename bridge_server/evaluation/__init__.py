"""`bridge-server evaluate`: plays several policies on the same seeds, and compares them."""
