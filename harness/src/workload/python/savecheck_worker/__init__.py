"""What savecheck runs in the user's interpreter. It needs only the standard library."""
