"""What a repository and a plan ask of a commit, beyond its checks."""
