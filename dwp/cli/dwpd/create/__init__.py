"""From tasks to an approved plan. Every command that makes a plan goes through `proposal`."""
