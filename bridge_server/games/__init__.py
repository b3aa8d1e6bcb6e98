"""Games: who is on which team, who has won, and how strong a policy is."""
