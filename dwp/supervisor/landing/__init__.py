"""From an agent's finished work to a checked commit on the plan's branch."""
