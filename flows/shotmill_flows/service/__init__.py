"""`shotmill serve`: the flows as a service for a lab."""
