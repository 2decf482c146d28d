"""Reviews of work that has passed its checks. `state/review/reviews.py` says whose turn it is."""
