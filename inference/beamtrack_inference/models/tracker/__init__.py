"""A particle filter over position and heading, with a learned likelihood and learned motion."""
