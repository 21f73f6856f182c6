"""`shotmill serve`: the flows as a lab's service."""
