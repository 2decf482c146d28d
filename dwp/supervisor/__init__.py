"""Takes plans to completion: dispatches delegates, and lands the work that passes the gates."""
