"""What depends on the private names of Ray and torch."""
