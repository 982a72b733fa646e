"""The server of `collect --labels`. It joins the collector to the service's guard and pages."""
