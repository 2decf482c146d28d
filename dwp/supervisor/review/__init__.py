"""Reviews of work that has passed its checks. `state/reviews.py` says whose turn it is."""
