"""`dwpd web`: a live page over the event feed and the commands' own operations. It keeps no state."""
