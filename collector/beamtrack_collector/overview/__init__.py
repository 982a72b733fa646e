"""What a recording holds, in figures and in a picture."""
