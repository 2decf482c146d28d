"""What a keeper does when its run is a check: commands on a commit, in a worktree that no agent has used."""
