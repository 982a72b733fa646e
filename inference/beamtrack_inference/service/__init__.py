"""The position service. Nothing is imported here, since `collect` borrows a few modules."""
