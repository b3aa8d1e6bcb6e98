"""What depends on the private names of Ray and torch, or on the insides of their classes."""
