"""What the service and a robot share: the errors, the answers and the HTTP client. No numpy."""
