"""The virtual lab: a simulated room, its robots, and routers that serve their sweeps over SSH."""
