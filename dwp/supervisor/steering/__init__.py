"""What a person does to a task in place of an agent: doing it by hand, or undoing it."""
