"""Making routers access points and stations, so that their link outlasts a reboot."""
